/* What the parts of the simulated driver share. */
#pragma once
#include "export.h"

/* Every call starts here, and returns the result at once if it is an error. */
CUresult begin_call(void);

/* Queues this much work on the simulated GPU. */
void submit(uint64_t gpu_ns);

/* Waits until the simulated GPU has done all that was queued. */
void wait_for_gpu(void);
