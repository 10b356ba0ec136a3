#include "nvml_state.h"

#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "usage.h"

#define UTILIZATION_WINDOW_NS 500000000

const char *in_folder(const char *name) {
    static __thread char path[4096];
    const char *folder = getenv("SIM_GPU_DIR");
    snprintf(path, sizeof path, "%s/%s", folder ? folder : "/nonexistent", name);
    return path;
}

void log_call(const char *function) {
    int log = open(in_folder("calls"), O_WRONLY | O_APPEND);
    if (log < 0) return;
    dprintf(log, "%s\n", function);
    close(log);
}

nvmlReturn_t read_text(const char *kind, unsigned nth, const char *key, char *text, unsigned size) {
    FILE *state = fopen(in_folder("state"), "r");
    if (!state) return NVML_ERROR_DRIVER_NOT_LOADED;
    char line[4096], pattern[64], value[128];
    int found = 0;
    while (!found && fgets(line, sizeof line, state))
        found = !strncmp(line, kind, strlen(kind)) && nth-- == 0;
    fclose(state);
    if (!found) return NVML_ERROR_INVALID_ARGUMENT;

    snprintf(pattern, sizeof pattern, " %s=", key);
    const char *at = strstr(line, pattern);
    if (!at || sscanf(at + strlen(pattern), "%127s", value) != 1) return NVML_ERROR_NOT_SUPPORTED;
    if (value[0] == '!') return atoi(value + 1);
    if (!strcmp(value, "crash")) raise(SIGKILL);
    if (!strcmp(value, "slow")) return sleep_ns(500000000), NVML_ERROR_NOT_SUPPORTED;
    while (!strcmp(value, "hang")) pause();
    if (strlen(value) >= size) return NVML_ERROR_INSUFFICIENT_SIZE;
    strcpy(text, value);
    return NVML_SUCCESS;
}

nvmlReturn_t read_number(const char *kind, unsigned nth, const char *key,
                         unsigned long long *number) {
    char text[32];
    nvmlReturn_t result = read_text(kind, nth, key, text, sizeof text);
    if (!result) *number = strtoull(text, NULL, 0);
    return result;
}

nvmlReturn_t read_long(nvmlDevice_t device, unsigned long long *value, const char *key, ...) {
    char whole_key[48];
    va_list arguments;
    va_start(arguments, key);
    vsnprintf(whole_key, sizeof whole_key, key, arguments);
    va_end(arguments);
    return read_number(LINE(device), whole_key, value);
}

nvmlReturn_t unless_told_to_fail(const char *kind, unsigned nth, const char *key) {
    unsigned long long ignored;
    nvmlReturn_t result = read_number(kind, nth, key, &ignored);
    int untold = result == NVML_ERROR_NOT_SUPPORTED || result == NVML_ERROR_INVALID_ARGUMENT;
    return untold ? NVML_SUCCESS : result;
}

/* The share of the time since the last window in which the process's queue was not empty. */
static unsigned busy_percent(unsigned pid, const struct usage *usage) {
    static struct window { unsigned pid, percent; uint64_t at, done; } windows[MAX_RESIDENTS];
    struct window *last = &windows[pid % MAX_RESIDENTS];
    uint64_t now = now_ns();
    uint64_t done = usage->submitted_ns - (usage->idle_at_ns > now ? usage->idle_at_ns - now : 0);
    done += usage->held_ns;
    if (usage->held_since_ns && now > usage->held_since_ns) done += now - usage->held_since_ns;
    if (last->pid != pid) *last = (struct window){pid, 0, now, done};
    if (now - last->at >= UTILIZATION_WINDOW_NS) {
        uint64_t percent = done > last->done ? 100 * (done - last->done) / (now - last->at) : 0;
        *last = (struct window){pid, percent > 100 ? 100 : percent, now, done};
    }
    return last->percent;
}

unsigned read_residents(unsigned gpu, struct resident *residents) {
    unsigned count = 0;
    unsigned long long on, pid;
    for (unsigned nth = 0; count < MAX_RESIDENTS && !read_number("process", nth, "gpu", &on); nth++) {
        unsigned long long memory = ~0ull, percent = 0, list = COMPUTE, mig_line = NO_INSTANCE;
        if (on != gpu || read_number("process", nth, "pid", &pid)) continue;
        read_number("process", nth, "memory", &memory);
        read_number("process", nth, "utilization", &percent);
        read_number("process", nth, "list", &list);
        read_number("process", nth, "mig", &mig_line);
        residents[count++] = (struct resident){pid, memory, percent, list, mig_line};
    }

    DIR *folder = opendir(in_folder("."));
    for (struct dirent *entry; folder && count < MAX_RESIDENTS && (entry = readdir(folder));) {
        if (sscanf(entry->d_name, "process.%llu", &pid) != 1 || kill(pid, 0)) continue;
        struct usage usage;
        int file = open(in_folder(entry->d_name), O_RDONLY);
        if (read(file, &usage, sizeof usage) == sizeof usage && usage.device == gpu)
            residents[count++] = (struct resident){
                pid, usage.memory_bytes, busy_percent(pid, &usage), COMPUTE, NO_INSTANCE};
        close(file);
    }
    if (folder) closedir(folder);
    return count;
}
