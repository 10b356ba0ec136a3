//! An emulated machine with a distribution's kernel, for what the host's kernel cannot or must not
//! do. It has no disk and no network card, and sees only the files that it is given.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt as _;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context as _, Result, ensure};

use crate::Outside;

/// In seconds. Three guests on two slow cores need a good part of it.
const TIME_LIMIT: &str = "3000";
/// Removing a probe waits for grace periods, which the last two shorten.
const KERNEL_OPTIONS: &str = "console=ttyS0 quiet panic=-1 mitigations=off cryptomgr.notests \
                              rcupdate.rcu_expedited=1 rcupdate.rcu_normal_after_boot=0";
const PROLOGUE: &str = "#!/busybox sh
/busybox mkdir -p /bin /proc /sys /tmp
/busybox --install -s /bin
mount -t proc proc /proc; mount -t sysfs sys /sys; mount -t devtmpfs dev /dev
mount -t tmpfs tmp /tmp/guest; export TMPDIR=/tmp/guest
ip link set lo up";

pub struct Guest {
    folder: PathBuf,
    kernel: PathBuf,
}

impl Guest {
    /// The guest has the stand-in driver's modules in its root folder.
    pub fn new(folder: PathBuf) -> Result<Self> {
        fs::create_dir_all(folder.join("root/tmp/guest"))?;
        for name in ["busybox", "nvidia.ko", "nvidia_uvm.ko"] {
            fs::copy(Outside::Guest.path().join(name), folder.join("root").join(name))?;
        }
        Ok(Self { folder, kernel: Outside::Guest.path().join("vmlinuz") })
    }

    /// Boots this version instead, for which the stand-in driver is not built. Its overlay module
    /// is in the root folder.
    pub fn with_kernel(self, version: &str) -> Result<Self> {
        let files = Outside::Kernels.path().join(version);
        for file in fs::read_dir(&files)?.flatten().filter(|file| file.file_name() != "vmlinuz") {
            fs::copy(file.path(), self.folder.join("root").join(file.file_name()))?;
        }
        Ok(Self { kernel: files.join("vmlinuz"), ..self })
    }

    /// Gives the guest a program or a library, and the libraries that it needs, at the same paths.
    pub fn add(&self, program: &Path) -> Result<()> {
        self.add_as(program, program)
    }

    pub fn add_as(&self, program: &Path, name: &Path) -> Result<()> {
        let needed = String::from_utf8(Command::new("ldd").arg(program).output()?.stdout)?;
        let needed = needed.split_whitespace().filter(|word| word.starts_with('/')).map(Path::new);
        for (path, name) in needed.map(|library| (library, library)).chain([(program, name)]) {
            let inside = self.folder.join("root").join(name.strip_prefix("/")?);
            fs::create_dir_all(inside.parent().context("no folder")?)?;
            fs::copy(path, inside)?;
        }
        Ok(())
    }

    /// Boots, runs a shell script, and returns what the console showed.
    pub fn run(&self, script: &str) -> Result<String> {
        let (root, archive) = (self.folder.join("root"), self.folder.join("initramfs"));
        fs::write(root.join("init"), format!("{PROLOGUE}\n{script}\npoweroff -f\n"))?;
        fs::set_permissions(root.join("init"), fs::Permissions::from_mode(0o755))?;
        let packed = Command::new("sh")
            .args(["-c", "find . | ./busybox cpio -o -H newc"])
            .current_dir(&root)
            .stdout(File::create(&archive)?)
            .output()?;
        ensure!(packed.status.success(), "{}", String::from_utf8_lossy(&packed.stderr));

        let tools = Outside::Guest.path();
        let output = Command::new("timeout")
            .arg(TIME_LIMIT)
            .arg(tools.join("qemu"))
            // A second emulated CPU makes everything slower, and removing probes four times so.
            .args("-accel tcg -cpu Nehalem -smp 1 -m 2G -nodefaults -nic none".split(' '))
            .args("-display none -serial stdio -no-reboot".split(' '))
            .args(["-append", KERNEL_OPTIONS])
            .args([Path::new("-kernel"), &self.kernel, Path::new("-initrd"), &archive])
            .stdin(Stdio::null())
            .output()?;
        let console =
            String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        ensure!(output.status.success(), "the guest ended with {}:\n{console}", output.status);
        Ok(console)
    }
}
