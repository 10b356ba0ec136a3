/* Gives each export the first instructions that a real driver's has, since they decide what a
 * uprobe costs. Drivers 470, 535 and 595 compare a state word and jump; 575 pushes rbp. */
#pragma once
#include "cuda_types.h"

#if defined(__aarch64__)
#define STUB(body) "stp x29, x30, [sp, #-16]!\n ldp x29, x30, [sp], #16\n b " body "\n"
#elif defined(PUSH_PROLOGUE)
#define STUB(body) "push %rbp\n pop %rbp\n jmp " body "\n"
#else
#define STUB(body) \
    "cmpl $0x321cba00, driver_state(%rip)\n je 1f\n jmp " body "\n 1: mov $4, %eax\n ret\n"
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
            ".type " #name ", %function\n" #name ":\n" STUB(#body)                     \
            ".size " #name ", . - " #name "\n .popsection\n")

#define EXPORT_PTSZ(name, body) EXPORT(name, body); EXPORT(name##_ptsz, body)
#define EXPORT_PTDS(name, body) EXPORT(name, body); EXPORT(name##_ptds, body)
