//! An emulated machine with a distribution's kernel, for what the host's kernel cannot or must not
//! do. It has no disk and no network card, and sees only the files that it is given.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt as _;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context as _, Result, ensure};

use crate::Outside;

const TIME_LIMIT: &str = "600";
const PROLOGUE: &str = "#!/busybox sh
/busybox mkdir -p /bin /proc /sys /tmp
/busybox --install -s /bin
mount -t proc proc /proc; mount -t sysfs sys /sys; mount -t devtmpfs dev /dev
mount -t tmpfs tmp /tmp/guest; export TMPDIR=/tmp/guest
ip link set lo up";

pub struct Guest {
    folder: PathBuf,
}

impl Guest {
    /// The guest has the stand-in driver's modules in its root folder.
    pub fn new(folder: PathBuf) -> Result<Self> {
        fs::create_dir_all(folder.join("root/tmp/guest"))?;
        for name in ["busybox", "nvidia.ko", "nvidia_uvm.ko"] {
            fs::copy(Outside::Guest.path().join(name), folder.join("root").join(name))?;
        }
        Ok(Self { folder })
    }

    /// Gives the guest a program or a library, and the libraries that it needs, at the same paths.
    pub fn add(&self, program: &Path) -> Result<()> {
        let needed = String::from_utf8(Command::new("ldd").arg(program).output()?.stdout)?;
        let needed = needed.split_whitespace().filter(|word| word.starts_with('/')).map(Path::new);
        for path in needed.chain([program]) {
            let inside = self.folder.join("root").join(path.strip_prefix("/")?);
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
            .args("-accel tcg -cpu Nehalem -smp 2 -m 2G -nodefaults -nic none".split(' '))
            .args("-display none -serial stdio -no-reboot".split(' '))
            .args(["-append", "console=ttyS0 quiet panic=-1 mitigations=off cryptomgr.notests"])
            .args([Path::new("-kernel"), &tools.join("vmlinuz"), Path::new("-initrd"), &archive])
            .stdin(Stdio::null())
            .output()?;
        let console =
            String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        ensure!(output.status.success(), "the guest ended with {}:\n{console}", output.status);
        Ok(console)
    }
}
