/* A stand-in for the driver's main module, with its name, major number and entry function. Like
 * the real one, it returns 0 for a failed operation and says so only in the struct. The struct's
 * first word is the status that it is to report. */
#include <linux/delay.h>
#include <linux/fs.h>
#include <linux/module.h>
#include <linux/uaccess.h>

#define MAJOR_NUMBER 195
#define CONTROL_MILLISECONDS 20

enum { FREE = 0x29, CONTROL = 0x2a, ALLOC = 0x2b, TRANSFER = 211 };

struct transfer {
    u32 command, size;
    u32 __user *argument;
};

static long report(u32 __user *argument, unsigned status_word) {
    u32 status;
    return get_user(status, argument) ?: put_user(status, argument + status_word);
}

long nvidia_unlocked_ioctl(struct file *file, unsigned request, unsigned long argument);
long nvidia_unlocked_ioctl(struct file *file, unsigned request, unsigned long argument) {
    struct transfer call = {_IOC_NR(request), _IOC_SIZE(request), (u32 __user *)argument};
    if (call.command == TRANSFER && copy_from_user(&call, call.argument, sizeof call))
        return -EFAULT;
    switch (call.command) {
    case FREE:
        return call.size == 16 ? report(call.argument, 3) : -EINVAL;
    case CONTROL:
        msleep(CONTROL_MILLISECONDS);
        return report(call.argument, 7);
    case ALLOC:
        return report(call.argument, call.size == 48 ? 10 : 7);
    default:
        return 0;
    }
}

static const struct file_operations operations = {
    .owner = THIS_MODULE, .unlocked_ioctl = nvidia_unlocked_ioctl};

static int __init start(void) { return register_chrdev(MAJOR_NUMBER, "nvidia", &operations); }
static void __exit stop(void) { unregister_chrdev(MAJOR_NUMBER, "nvidia"); }

module_init(start);
module_exit(stop);
MODULE_DESCRIPTION("Stand-in for tests");
MODULE_LICENSE("Dual MIT/GPL");
