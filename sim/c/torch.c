/* A stand-in for libtorch_cpu.so: the functions that begin and end a record_function range, with
 * their real symbols, and calls that mark ranges as PyTorch's Python code does. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define EXPORT __attribute__((visibility("default")))
#define KEPT __attribute__((noipa))
#define NAMESPACE "_ZN5torch8autograd8profiler"
#ifdef OLD_STRINGS
#define ARGUMENTS "ERKSsRKN3c108optionalISsEE"
#else
#define ARGUMENTS "ERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEERKSt8optionalIS7_E"
#endif
#ifdef INLINED
#define INNER inline __attribute__((always_inline))
#else
#define INNER KEPT
#endif

struct string { const char *text; };
struct record { volatile int is_open; };
struct range { long references[2]; struct record record; };
/* This is large enough to be returned through a pointer, as an intrusive_ptr is. */
struct handle { struct range *range; long unused[2]; };

static INNER void enter(const struct string *, const void *, struct record *)
    __asm__(NAMESPACE "L21record_function_enter" ARGUMENTS "RN2at14RecordFunctionE");
EXPORT KEPT struct handle enter_new(const struct string *, const void *)
    __asm__(NAMESPACE "25record_function_enter_new" ARGUMENTS);
static KEPT void exit_new(struct range *const *)
    __asm__(NAMESPACE "L24record_function_exit_newERKN3c1013intrusive_ptrINS1_20PythonRecordFunctionE"
                      "NS2_6detail34intrusive_target_default_null_typeIS4_EEEE");

static KEPT void set_open(struct record *record, int is_open) { record->is_open = is_open; }
static KEPT void end(struct record *record) { record->is_open = 0; }

static INNER void enter(const struct string *name, const void *arguments, struct record *record) {
    set_open(record, 1);
    record->is_open++;
}

struct handle enter_new(const struct string *name, const void *arguments) {
    struct range *range = calloc(1, sizeof *range);
    enter(name, arguments, &range->record);
    return (struct handle){range};
}

static void exit_new(struct range *const *range) { end(&(*range)->record); }

static void pass(uint64_t microseconds) {
    if (microseconds) nanosleep(&(struct timespec){microseconds / 1000000, microseconds % 1000000 * 1000}, NULL);
}

/* PyTorch copies each name too, so its page is resident. A null name stands for one that is not. */
EXPORT int simRangeBegin(struct range **range, const char *name) {
    char *copy = name ? strdup(name) : NULL;
    *range = enter_new(&(struct string){copy}, NULL).range;
    free(copy);
    return 0;
}

EXPORT int simRangeEnd(struct range *range) {
    exit_new(&range);
    free(range);
    return 0;
}

EXPORT int simRange(const char *name, uint64_t microseconds) {
    struct range *range;
    simRangeBegin(&range, name);
    pass(microseconds);
    return simRangeEnd(range);
}

EXPORT int simFetch(uint64_t microseconds) {
    return simRange("enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__", microseconds);
}

EXPORT int simOptimizerStep(uint64_t microseconds) { return simRange("Optimizer.step#AdamW.step", microseconds); }

/* One turn of a training loop, with `layers` further ranges in its forward pass. */
EXPORT int simTrainStep(uint64_t fetch_microseconds, uint64_t pass_microseconds, uint64_t layers) {
    simFetch(fetch_microseconds);
    simRange("Optimizer.zero_grad#AdamW.zero_grad", 0);
    while (layers--) simRange("FullyShardedDataParallel.forward", 0);
    pass(pass_microseconds);
    return simOptimizerStep(0);
}
