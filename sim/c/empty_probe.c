/* Attaches a BPF program that does nothing, which is the least that any uprobe can cost.
 * Usage: empty_probe multi|classic FILE OFFSET...
 * It prints a line once the probes are attached, and keeps them until its input ends. */
#include <linux/bpf.h>
#include <linux/perf_event.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Headers from before Linux 6.6 lack this attach type, and its part of `union bpf_attr`. */
#define TRACE_UPROBE_MULTI 48

struct multi_link_request {
    uint32_t program, target, attach_type, flags;
    uint64_t path, offsets, reference_counter_offsets, cookies;
    uint32_t count, uprobe_flags;
};

static int checked(long result, const char *what) {
    if (result >= 0) return result;
    perror(what);
    exit(1);
}

static int load_program(uint32_t attach_type) {
    struct bpf_insn return_zero[] = {
        {.code = BPF_ALU64 | BPF_MOV | BPF_K, .dst_reg = BPF_REG_0},
        {.code = BPF_JMP | BPF_EXIT},
    };
    union bpf_attr request;
    memset(&request, 0, sizeof request);
    request.prog_type = BPF_PROG_TYPE_KPROBE;
    request.expected_attach_type = attach_type;
    request.insns = (uintptr_t)return_zero;
    request.insn_cnt = sizeof return_zero / sizeof *return_zero;
    request.license = (uintptr_t) "Dual MIT/GPL";
    return checked(syscall(SYS_bpf, BPF_PROG_LOAD, &request, sizeof request), "cannot load the program");
}

static void attach_multi(const char *path, const uint64_t *offsets, int count) {
    struct multi_link_request request = {
        .program = load_program(TRACE_UPROBE_MULTI),
        .attach_type = TRACE_UPROBE_MULTI,
        .path = (uintptr_t)path,
        .offsets = (uintptr_t)offsets,
        .count = count,
    };
    checked(syscall(SYS_bpf, BPF_LINK_CREATE, &request, sizeof request), "cannot make a multi-uprobe link");
}

static void attach_classic(const char *path, const uint64_t *offsets, int count) {
    struct perf_event_attr request = {.size = sizeof request, .uprobe_path = (uintptr_t)path};
    FILE *type = fopen("/sys/bus/event_source/devices/uprobe/type", "r");
    checked(type && fscanf(type, "%u", &request.type) == 1 ? 0 : -1, "cannot find the uprobe event source");
    fclose(type);
    int program = load_program(0);
    for (int n = 0; n < count; n++) {
        request.probe_offset = offsets[n];
        /* The program runs on every CPU, whichever one the event names. */
        int event = checked(syscall(SYS_perf_event_open, &request, -1, 0, -1, 0), "cannot open a uprobe");
        checked(ioctl(event, PERF_EVENT_IOC_SET_BPF, program), "cannot attach the program");
    }
}

int main(int argc, char **argv) {
    int count = argc - 3;
    if (count < 1 || (strcmp(argv[1], "multi") && strcmp(argv[1], "classic"))) {
        fputs("usage: empty_probe multi|classic FILE OFFSET...\n", stderr);
        return 2;
    }
    uint64_t offsets[count];
    for (int n = 0; n < count; n++) offsets[n] = strtoull(argv[3 + n], NULL, 0);
    if (!strcmp(argv[1], "multi")) attach_multi(argv[2], offsets, count);
    else attach_classic(argv[2], offsets, count);
    puts("attached");
    fflush(stdout);
    while (getchar() != EOF) continue;
}
