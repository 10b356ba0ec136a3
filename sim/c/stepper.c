/* Holds the real libcuda wherever cuInit calls one of a few functions of libc. At each new place it
 * prints the files of the callers, as libc's own unwinder finds them, and waits for a line of input.
 * It is compiled to leave rbp alone, so that only libcuda's code can tell what rbp is.
 *
 *     stepper LIBCUDA
 */
#include <dlfcn.h>
#include <execinfo.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define MAX_FRAMES 64
#define MAX_PLACES 64

static __thread int is_armed;
static uintptr_t places[MAX_PLACES];
static int place_count;

__attribute__((noipa)) static void hold(void) {
    if (!is_armed || place_count == MAX_PLACES) return;
    is_armed = 0;
    void *frames[MAX_FRAMES];
    int count = backtrace(frames, MAX_FRAMES), is_new = 1;
    for (int index = 0; index < place_count; index++) is_new &= places[index] != (uintptr_t)frames[2];
    if (is_new) {
        places[place_count++] = (uintptr_t)frames[2];
        for (int index = 0; index < count; index++) {
            Dl_info symbol;
            printf("%s ", dladdr(frames[index], &symbol) ? basename(symbol.dli_fname) : "?");
        }
        puts("");
        fflush(stdout);
        char byte;
        while (syscall(SYS_read, 0, &byte, 1) == 1 && byte != '\n') {}
    }
    is_armed = 1;
}

#define HELD(name)                                                             \
    long held_##name(long first, long second, long third) __asm__(#name);      \
    long held_##name(long first, long second, long third) {                    \
        hold();                                                                \
        return ((typeof(&held_##name))dlsym(RTLD_NEXT, #name))(first, second, third); \
    }

HELD(getenv)
HELD(fopen)
HELD(pthread_mutex_init)
HELD(sysconf)

int main(int count, char **arguments) {
    void *driver = count == 2 ? dlopen(arguments[1], RTLD_NOW) : NULL;
    if (!driver) return 2;
    puts("ready");
    is_armed = 1;
    ((int (*)(unsigned))dlsym(driver, "cuInit"))(0);
    is_armed = 0;
    puts("done");
}
