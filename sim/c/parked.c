/* A program whose threads each stay in one known place, for the tests that read stacks. A thread is
 * named after its place. For each line of input, it prints how often a system call was interrupted.
 * Every function keeps an rbp frame, as the real driver's do.
 *
 *     parked LIBCUDA [USER_ID]
 */
#include <alloca.h>
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define KEPT __attribute__((noipa))
#define RECURSION_DEPTH 1000

typedef void place(void);
typedef int driver_call(long, long, long, long, long, long, long, long, long, long, long);

static void *driver;
static volatile int interruptions, is_parked = 1, buffer_bytes = 100;
static __thread place *inside_driver;

/* libc's `syscall` does not save rbp, so nothing on the stack says what it is. */
KEPT void sleep_for_good(void) {
    while (is_parked) interruptions += syscall(SYS_ppoll, NULL, 0, NULL, NULL, 0) < 0;
}

KEPT void spin_for_good(void) {
    while (is_parked) {}
}

/* Unlike most calls, this one is not restarted after a debugger has stopped its thread. */
KEPT void wait_in_epoll(void) {
    struct epoll_event event;
    int epoll = epoll_create1(0);
    while (is_parked) interruptions += epoll_wait(epoll, &event, 1, -1) < 0;
}

/* The size of this frame cannot be told from its code. */
KEPT void sleep_below_alloca(void) {
    volatile char *buffer = alloca(buffer_bytes);
    while (is_parked) *buffer = syscall(SYS_ppoll, NULL, 0, NULL, NULL, 0);
}

KEPT void handle_signal(int number) { sleep_for_good(); }

KEPT void raise_signal(void) {
    signal(SIGUSR1, handle_signal);
    raise(SIGUSR1);
}

KEPT void recurse(int depth) { depth ? recurse(depth - 1) : sleep_for_good(); }

KEPT void recurse_deeply(void) { recurse(RECURSION_DEPTH); }

/* The simulated driver sleeps in this. */
int nanosleep(const struct timespec *length, struct timespec *left) {
    (inside_driver ?: sleep_for_good)();
    return 0;
}

KEPT int call_driver(const char *name, long first) {
    return ((driver_call *)dlsym(driver, name))(first, 1, 1, 1, 32, 1, 1, 0, 0, 0, 0);
}

KEPT void synchronize(void) {
    call_driver("simDelayNextCall", 1);
    call_driver("cuStreamSynchronize", 0);
}

KEPT void launch(void) {
    call_driver("simDelayNextCall", 1);
    call_driver("cuLaunchKernel", 0xf00);
}

static const struct thread {
    const char *name;
    place *goes_to, *inside_driver;
} THREADS[] = {
    {"sleeps", sleep_for_good},
    {"spins", spin_for_good},
    {"epoll", wait_in_epoll},
    {"alloca", sleep_below_alloca},
    {"handler", raise_signal},
    {"deep", recurse_deeply},
    {"call-sleeps", synchronize, sleep_for_good},
    {"call-spins", synchronize, spin_for_good},
    {"call-alloca", synchronize, sleep_below_alloca},
    {"launch", launch, sleep_for_good},
};

KEPT void *run_thread(void *argument) {
    const struct thread *thread = argument;
    prctl(PR_SET_NAME, thread->name);
    inside_driver = thread->inside_driver;
    thread->goes_to();
    return NULL;
}

int main(int count, char **arguments) {
    if (count < 2 || !(driver = dlopen(arguments[1], RTLD_NOW))) return 2;
    if (count > 2 && (setuid(atoi(arguments[2])) || prctl(PR_SET_DUMPABLE, 1))) return 2;
    call_driver("simStartDriverThread", 0);
    for (size_t index = 0; index < sizeof THREADS / sizeof *THREADS; index++) {
        pthread_t thread;
        pthread_create(&thread, NULL, run_thread, (void *)&THREADS[index]);
    }
    char line[64];
    do {
        printf("%d\n", interruptions);
        fflush(stdout);
    } while (fgets(line, sizeof line, stdin));
}
