/* A stand-in for the driver's UVM module, which has a dynamic major number. A migration's first
 * word is the status that it is to report. */
#include <linux/fs.h>
#include <linux/module.h>
#include <linux/uaccess.h>

#define MIGRATE 51
#define MIGRATE_STATUS_WORD 18

static int major;

long uvm_unlocked_ioctl_entry(struct file *file, unsigned command, unsigned long argument);
long uvm_unlocked_ioctl_entry(struct file *file, unsigned command, unsigned long argument) {
    u32 status, __user *words = (u32 __user *)argument;
    if (command != MIGRATE) return -ENOSYS;
    return get_user(status, words) ?: put_user(status, words + MIGRATE_STATUS_WORD);
}

static const struct file_operations operations = {
    .owner = THIS_MODULE, .unlocked_ioctl = uvm_unlocked_ioctl_entry};

static int __init start(void) {
    major = register_chrdev(0, "nvidia-uvm", &operations);
    return major < 0 ? major : 0;
}

static void __exit stop(void) { unregister_chrdev(major, "nvidia-uvm"); }

module_init(start);
module_exit(stop);
MODULE_DESCRIPTION("Stand-in for tests");
MODULE_LICENSE("Dual MIT/GPL");
