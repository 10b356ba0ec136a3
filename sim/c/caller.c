/* A CUDA program that tests steer: it obeys one command a line, and answers each with a line.
 * sim/README.md lists the commands. */
#include <dlfcn.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "calls.h"
#include "load.h"

#define MAX_THREADS 64
#define MILLISECOND_NS 1000000
#define URETPROBE_SYSCALL 335

struct calls {
    long count;
    function target;
    word arguments[MAX_ARGUMENTS];
    word outputs[MAX_ARGUMENTS];
    int output_count, result;
};

static void *library, *reference_library;
/* With `cycle`, the first argument takes this many values in turn, this far apart. */
static word cycle_length = 1, cycle_step;

static void fail(const char *what, const char *detail) {
    fprintf(stderr, "caller: %s: %s\n", what, detail ? detail : "");
    exit(2);
}

static char *next_word(void) { return strtok(NULL, " \n"); }

static function look_up(char *name) {
    char *flags = strchr(name, '/');
    void *found = NULL;
    if (flags) {
        *flags++ = 0;
        int (*find)(const char *, void **, int, word, int *) = dlsym(library, "cuGetProcAddress_v2");
        find(name, &found, 13000, atoi(flags), NULL);
    } else {
        found = dlsym(library, name);
    }
    if (!found) fail("no such function", name);
    return found;
}

static word parse_list(char *text) {
    word *list = calloc(strlen(text) + 32, sizeof *list), *next = list;
    while (*text++ != ']') *next++ = strtoull(text, &text, 0);
    return (word)list;
}

static struct calls *parse_arguments(char *name) {
    struct calls *calls = calloc(1, sizeof *calls);
    calls->target = look_up(name);
    word *argument = calls->arguments;
    for (char *text; argument < calls->arguments + MAX_ARGUMENTS && (text = next_word());) {
        if (!strcmp(text, "out")) *argument++ = (word)&calls->outputs[calls->output_count++];
        else if (*text == '[') *argument++ = parse_list(text);
        else if (*text == '"') *argument++ = (word)strdup(text + 1);
        else *argument++ = strtoull(text, NULL, 0);
    }
    return calls;
}

static struct calls *parse_calls(void) {
    long count = atol(next_word());
    struct calls *calls = parse_arguments(next_word());
    calls->count = count;
    return calls;
}

static void *make_calls(void *data) {
    struct calls *calls = data;
    word *a = calls->arguments;
    for (word done = 0, turn = 0; done < calls->count; done++) {
        word first = a[0] + turn * cycle_step;
        calls->result = call_with(calls->target, first, a);
        if (++turn == cycle_length) turn = 0;
    }
    return NULL;
}

static double thread_cpu_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1e9 + now.tv_nsec;
}

static void *make_calls_under_own_name(void *calls) {
    prctl(PR_SET_NAME, "worker");
    return make_calls(calls);
}

static void in_threads(int count, struct calls *calls) {
    pthread_t threads[MAX_THREADS];
    for (int n = 0; n < count; n++) pthread_create(&threads[n], NULL, make_calls_under_own_name, calls);
    for (int n = 0; n < count; n++) pthread_join(threads[n], NULL);
}

/* The same threads serve every round, as a job's would. The first is the main one. */
static struct { pthread_barrier_t turn; struct calls *calls; double cpu_ns; } second;

static double timed(struct calls *calls) {
    struct calls own = *calls;
    double start = thread_cpu_ns();
    make_calls(&own);
    return thread_cpu_ns() - start;
}

static void *serve_as_second(void *unused) {
    for (;; pthread_barrier_wait(&second.turn)) {
        pthread_barrier_wait(&second.turn);
        second.cpu_ns = timed(second.calls);
    }
    return NULL;
}

static double timed_in_two_threads(struct calls *calls) {
    pthread_t thread;
    int is_first_round = !second.calls;
    second.calls = calls;
    if (is_first_round) {
        pthread_barrier_init(&second.turn, NULL, 2);
        pthread_create(&thread, NULL, serve_as_second, NULL);
    }
    pthread_barrier_wait(&second.turn);
    double cpu_ns = timed(calls);
    pthread_barrier_wait(&second.turn);
    return cpu_ns + second.cpu_ns;
}

/* Makes the calls again every `period_ns`. */
static void at_a_pace(long rounds, long period_ns, struct calls *calls) {
    struct timespec due;
    for (clock_gettime(CLOCK_MONOTONIC, &due); rounds--; make_calls(calls)) {
        due.tv_sec += (due.tv_nsec + period_ns) / 1000000000;
        due.tv_nsec = (due.tv_nsec + period_ns) % 1000000000;
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &due, NULL);
    }
}

static struct { struct calls **calls; size_t length; } script;

static void read_script(const char *path) {
    FILE *file = fopen(path, "r");
    if (!file) fail("cannot open", path);
    char *line = NULL;
    size_t size = 0;
    for (script.length = 0; getline(&line, &size, file) > 1; script.length++) {
        script.calls = reallocarray(script.calls, script.length + 1, sizeof *script.calls);
        script.calls[script.length] = parse_arguments(strtok(line, " \n"));
    }
    free(line);
    fclose(file);
}

static double timed_script(long rounds) {
    double start = thread_cpu_ns();
    while (rounds--) {
        for (size_t n = 0; n < script.length; n++) {
            struct calls *call = script.calls[n];
            call_with(call->target, call->arguments[0], call->arguments);
        }
    }
    return thread_cpu_ns() - start;
}

static void obey_load(void) {
    const char *pacing = next_word();
    struct load load = {.is_paced = !strcmp(pacing, "paced")};
    if (!load.is_paced && strcmp(pacing, "working")) fail("no such load", pacing);
    load.duration_ns = atol(next_word()) * MILLISECOND_NS;
    load.on_ns = atol(next_word()) * MILLISECOND_NS;
    load.off_ns = atol(next_word()) * MILLISECOND_NS;
    load.period_ns = atol(next_word());
    if (load.on_ns <= 0) fail("the load is never on", NULL);
    char *name = next_word();
    struct calls *call = parse_arguments(name);
    load.target = call->target;
    load.arguments = call->arguments;
    load.reference = reference_library ? dlsym(reference_library, name) : NULL;
    if (!load.reference || load.reference == load.target) fail("no reference copy has", name);
    run_load(&load);
}

static pid_t in_child(struct calls *calls, int has_own_group) {
    pid_t child = fork();
    if (!child) {
        if (has_own_group) setpgid(0, 0);
        make_calls(calls);
        _exit(0);
    }
    waitpid(child, NULL, 0);
    return child;
}

static sigjmp_buf way_out;

static void jump_out(int signal) { siglongjmp(way_out, 1); }

static struct calls *calls_in_handler;

static void call_in_handler(int signal) { make_calls(calls_in_handler); }

static void signal_after(long microseconds, void (*handler)(int)) {
    signal(SIGALRM, handler);
    setitimer(ITIMER_REAL, &(struct itimerval){.it_value = {microseconds / 1000000, microseconds % 1000000}}, NULL);
}

static void until_jump(long microseconds, struct calls *calls) {
    if (sigsetjmp(way_out, 1)) return;
    signal_after(microseconds, jump_out);
    make_calls(calls);
}

/* Like a container runtime's filter from before the system call existed. */
static void refuse_return_trampoline(void) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, URETPROBE_SYSCALL, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter))
        fail("cannot install the filter", NULL);
}

static void set_name(const char *hex) {
    char name[16] = {0};
    for (int n = 0; hex && n < 15 && sscanf(hex + 2 * n, "%2hhx", &name[n]) == 1;) n++;
    prctl(PR_SET_NAME, name);
}

static void *replace_program(void *path) {
    execl(path, path, NULL);
    fail("cannot run", path);
    return NULL;
}

static void *obey(void *unused);

static void obey_one(const char *command);

/* The skipped part of the stack keeps whatever earlier calls have left in it. */
static __attribute__((noinline)) void obey_deeper(long bytes) {
    volatile char skipped[bytes + 1];
    skipped[0] = 0;
    obey_one(next_word());
    skipped[0]++;
}

static void *exit_with(void *code) { exit(atoi(code)); }

static void obey_one(const char *command) {
    pthread_t thread;
    if (!strcmp(command, "deeper")) {
        obey_deeper(atol(next_word()));
    } else if (!strcmp(command, "jump")) {
        long microseconds = atol(next_word());
        until_jump(microseconds, parse_calls());
    } else if (!strcmp(command, "on-signal")) {
        long microseconds = atol(next_word());
        calls_in_handler = parse_calls();
        signal_after(microseconds, call_in_handler);
    } else if (!strcmp(command, "open")) {
        if (!(library = dlopen(strtok(NULL, "\n"), RTLD_NOW))) fail("cannot open", dlerror());
    } else if (!strcmp(command, "open-reference")) {
        if (!(reference_library = dlopen(strtok(NULL, "\n"), RTLD_NOW))) fail("cannot open", dlerror());
    } else if (!strcmp(command, "close")) {
        dlclose(library);
    } else if (!strcmp(command, "call")) {
        struct calls *calls = parse_calls();
        make_calls(calls);
        printf("%d", calls->result);
        for (int n = 0; n < calls->output_count; n++) printf(" %lu", calls->outputs[n]);
    } else if (!strcmp(command, "time")) {
        printf("%.0f", timed(parse_calls()));
    } else if (!strcmp(command, "time-in-two")) {
        printf("%.0f", timed_in_two_threads(parse_calls()));
    } else if (!strcmp(command, "script")) {
        read_script(strtok(NULL, "\n"));
    } else if (!strcmp(command, "time-script")) {
        printf("%.0f", timed_script(atol(next_word())));
    } else if (!strcmp(command, "load")) {
        obey_load();
    } else if (!strcmp(command, "pace")) {
        long rounds = atol(next_word()), period_ns = atol(next_word());
        at_a_pace(rounds, period_ns, parse_calls());
    } else if (!strcmp(command, "cycle")) {
        cycle_length = atol(next_word());
        cycle_step = atol(next_word());
    } else if (!strcmp(command, "threads")) {
        int count = atoi(next_word());
        in_threads(count < MAX_THREADS ? count : MAX_THREADS, parse_calls());
    } else if (!strcmp(command, "fork") || !strcmp(command, "fork-group")) {
        printf("%d", in_child(parse_calls(), !strcmp(command, "fork-group")));
    } else if (!strcmp(command, "daemonize")) {
        if (fork()) _exit(0);
        printf("%d", getpid());
    } else if (!strcmp(command, "hand-over")) {
        if (fork()) _exit(wait(NULL) < 0);
        printf("%d", getpid());
    } else if (!strcmp(command, "exec")) {
        replace_program(strtok(NULL, "\n"));
    } else if (!strcmp(command, "exec-in-thread")) {
        pthread_create(&thread, NULL, replace_program, strtok(NULL, "\n"));
        pthread_join(thread, NULL);
    } else if (!strcmp(command, "end-first-thread")) {
        pthread_create(&thread, NULL, obey, NULL);
        pthread_exit(NULL);
    } else if (!strcmp(command, "exit")) {
        exit_with(next_word());
    } else if (!strcmp(command, "exit-in-thread")) {
        pthread_create(&thread, NULL, exit_with, next_word());
        pthread_join(thread, NULL);
    } else if (!strcmp(command, "name")) {
        set_name(next_word());
    } else if (!strcmp(command, "sandbox")) {
        refuse_return_trampoline();
    } else {
        fail("no such command", command);
    }
}

static void *obey(void *unused) {
    char *line = NULL;
    size_t size = 0;
    /* The first line says that the program, or the thread that took over, is listening. */
    while (puts(""), fflush(stdout), getline(&line, &size, stdin) > 1) obey_one(strtok(line, " \n"));
    exit(0);
}

int main(void) { obey(NULL); }
