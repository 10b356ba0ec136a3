/* Gives each export the shape that a real driver's has. The shape decides what a uprobe costs, and
 * whether the call's end can be probed without replacing its return address. */
#pragma once
#include "cuda_types.h"

/* The body's address is in a writable slot, at the label 9. */
#define SLOT(body) ".pushsection .data\n .p2align 3\n 9: .quad " body "\n .popsection\n"

/* The guard jumps to the label 2 once simBeginShutdown has been called. */
#define GUARD "cmpl $0x321cba00, driver_state(%rip)\n je 2f\n"

#define MAKE_FRAME                                                    \
    "push %rbp\n .cfi_def_cfa_offset 16\n .cfi_offset %rbp, -16\n"    \
    "mov %rsp, %rbp\n .cfi_def_cfa_register %rbp\n"

/* The code that follows is still inside the frame. */
#define RETURN                                                                     \
    ".cfi_remember_state\n leave\n .cfi_def_cfa %rsp, 8\n .cfi_restore %rbp\n ret\n" \
    ".cfi_restore_state\n"

/* No call has more than five arguments on the stack, so every wrapper passes on five words. */
#define CALL_BODY                                                                        \
    "sub $8, %rsp\n push 48(%rbp)\n push 40(%rbp)\n push 32(%rbp)\n push 24(%rbp)\n"     \
    "push 16(%rbp)\n call *9b(%rip)\n"

#if defined(__aarch64__)
#define STUB(body) "stp x29, x30, [sp, #-16]!\n ldp x29, x30, [sp], #16\n b " body "\n"

#elif defined(TAIL_JUMPS)
/* Drivers 535 and 550 jump to the body, which returns straight to the caller. */
#define STUB(body) SLOT(body) GUARD "jmp *9b(%rip)\n 2: mov $4, %eax\n ret\n"

#elif defined(PUSH_PROLOGUE)
/* Drivers 575 and 590 make their frame before the guard, and keep the result in r12. */
#define RETURN_R12 "mov %r12d, %eax\n mov -8(%rbp), %r12\n" RETURN
#define STUB(body)                                                                 \
    SLOT(body) MAKE_FRAME "push %r12\n .cfi_offset %r12, -24\n sub $8, %rsp\n" GUARD \
    CALL_BODY "mov %eax, %r12d\n add $48, %rsp\n test %eax, %eax\n je 1f\n"        \
    "cmp $600, %eax\n jne 3f\n"                                                    \
    "1:" RETURN_R12                                                                \
    "3: call log_failure\n" RETURN_R12                                             \
    "2: mov $4, %r12d\n" RETURN_R12

#else
/* Driver 595 has the guard first, and keeps the result in its frame while it logs a failure. */
#define STUB(body)                                                                 \
    SLOT(body) GUARD MAKE_FRAME "sub $16, %rsp\n"                                  \
    CALL_BODY "add $48, %rsp\n test %eax, %eax\n jne 1f\n" RETURN                  \
    "1: mov %eax, -4(%rbp)\n call log_failure\n mov -4(%rbp), %eax\n" RETURN       \
    "2: .cfi_def_cfa %rsp, 8\n .cfi_restore %rbp\n mov $4, %eax\n ret\n"
#endif

#ifdef REAL_HEADERS
#define SAME_SIGNATURE(name, body) \
    _Static_assert(__builtin_types_compatible_p(typeof(name), typeof(body)), #name);
#else
#define SAME_SIGNATURE(name, body)
#endif

#define BODY static __attribute__((used)) CUresult

#define EXPORT(name, body)                                                             \
    SAME_SIGNATURE(name, body)                                                         \
    __asm__(".pushsection .text\n .p2align 4\n .globl " #name "\n"                     \
            ".type " #name ", %function\n" #name ":\n .cfi_startproc\n" STUB(#body)    \
            ".cfi_endproc\n .size " #name ", . - " #name "\n .popsection\n")

#define EXPORT_PTSZ(name, body) EXPORT(name, body); EXPORT(name##_ptsz, body)
#define EXPORT_PTDS(name, body) EXPORT(name, body); EXPORT(name##_ptds, body)
