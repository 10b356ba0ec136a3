// A program with a thread that is held inside a call of the simulated driver, so that its stack can
// be unwound there. It reads one command a line, and answers each with a line. Link it with
// -rdynamic.
//
//     waiter LIBCUDA CALL
#include <dlfcn.h>
#include <execinfo.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <ucontext.h>

#include <cstdint>
#include <iostream>
#include <string>

namespace {

constexpr int MAX_FRAMES = 64;
constexpr size_t COROUTINE_STACK_BYTES = 256 << 10;

void *driver;
const char *call_name;
sem_t is_inside_call, may_return, handler_is_done;
std::string outcome = "cancelled";
int destructors_run;
void *frames[MAX_FRAMES];
int frame_count;
ucontext_t coroutine, interrupted;

struct Interruption {};

struct CountsItsDestruction {
    ~CountsItsDestruction() { destructors_run++; }
};

int call_driver(const char *name, uintptr_t first, uintptr_t second) {
    auto function = reinterpret_cast<int (*)(uintptr_t, uintptr_t, uintptr_t)>(dlsym(driver, name));
    return function(first, second, 64);
}

void await(sem_t *semaphore) {
    while (sem_wait(semaphore)) {}
}

void take_backtrace(int) {
    frame_count = backtrace(frames, MAX_FRAMES);
    sem_post(&handler_is_done);
}

void throw_exception(int) { throw Interruption(); }

void allocate_in_coroutine() {
    // The interrupted call has not yet cleared its delay, which would hold this one too.
    call_driver("simDelayNextCall", 0, 0);
    uint64_t address;
    call_driver("cuMemAlloc_v2", reinterpret_cast<uintptr_t>(&address), 64);
}

void switch_to_coroutine(int) {
    swapcontext(&interrupted, &coroutine);
    sem_post(&handler_is_done);
}

void interrupt(pthread_t thread, void (*handler)(int)) {
    signal(SIGUSR1, handler);
    pthread_kill(thread, SIGUSR1);
}

std::string frame_names() {
    std::string names;
    for (int index = 0; index < frame_count; index++) {
        Dl_info symbol;
        names += dladdr(frames[index], &symbol) && symbol.dli_sname ? symbol.dli_sname : "?";
        names += " ";
    }
    return names;
}

}  // namespace

// The simulated driver sleeps in this. It lasts until `finish`, so no command can come too late.
extern "C" int nanosleep(const timespec *, timespec *) {
    sem_post(&is_inside_call);
    await(&may_return);
    return 0;
}

extern "C" int call_with_destructor() {
    CountsItsDestruction local;
    return call_driver(call_name, 0, 0);
}

extern "C" void *waiting_thread(void *) {
    call_driver("simDelayNextCall", 1, 0);
    try {
        outcome = "returned " + std::to_string(call_with_destructor());
    } catch (const Interruption &) {
        outcome = "caught";
    }
    return nullptr;
}

int main(int count, char **arguments) {
    if (count != 3 || !(driver = dlopen(arguments[1], RTLD_NOW))) return 2;
    call_name = arguments[2];
    for (sem_t *semaphore : {&is_inside_call, &may_return, &handler_is_done}) {
        sem_init(semaphore, 0, 0);
    }
    // The first backtrace loads the unwinder, which a signal handler must not do.
    backtrace(frames, MAX_FRAMES);
    // This is above the thread's stack. A return probe's call from there makes the kernel take the
    // thread's own call for abandoned, and forget its return address.
    char coroutine_stack[COROUTINE_STACK_BYTES];
    getcontext(&coroutine);
    coroutine.uc_stack = {coroutine_stack, 0, sizeof coroutine_stack};
    coroutine.uc_link = &interrupted;
    makecontext(&coroutine, allocate_in_coroutine, 0);

    pthread_t thread;
    pthread_create(&thread, nullptr, waiting_thread, nullptr);
    await(&is_inside_call);
    std::cout << "waiting" << std::endl;

    for (std::string command; std::getline(std::cin, command);) {
        if (command == "backtrace" || command == "switch") {
            interrupt(thread, command == "switch" ? switch_to_coroutine : take_backtrace);
            await(&handler_is_done);
            std::cout << (command == "switch" ? "back" : frame_names()) << std::endl;
            continue;
        }
        if (command == "finish") {
            sem_post(&may_return);
        } else if (command == "cancel") {
            pthread_cancel(thread);
        } else if (command == "throw") {
            interrupt(thread, throw_exception);
        } else {
            return 2;
        }
        pthread_join(thread, nullptr);
        std::cout << outcome << ", " << destructors_run << " destroyed" << std::endl;
    }
}
