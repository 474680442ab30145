//! What the machine offers this process.

use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use nix::sched::{CpuSet, sched_getaffinity};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::statfs::{self, FsType};
use nix::unistd::Pid;

const RAMFS_MAGIC: FsType = FsType(0x8584_58f6_u32 as _);

/// The CPUs in the calling thread's affinity mask.
pub fn allowed_cpus() -> io::Result<Vec<usize>> {
    let mask = sched_getaffinity(Pid::from_raw(0))?;
    Ok((0..CpuSet::count()).filter(|&cpu| mask.is_set(cpu) == Ok(true)).collect())
}

pub fn host_name() -> io::Result<String> {
    Ok(nix::unistd::gethostname()?.to_string_lossy().into_owned())
}

/// Raises the limits on open files and locked memory as far as allowed, and returns the first.
pub fn raise_limits() -> io::Result<u64> {
    let raise = |resource| {
        let (_, hard) = getrlimit(resource)?;
        setrlimit(resource, hard, hard).map(|()| hard)
    };
    raise(Resource::RLIMIT_MEMLOCK)?;
    Ok(raise(Resource::RLIMIT_NOFILE)?)
}

/// Turns off transparent huge pages for this process. The first touch of one stops a thread while
/// 2 MiB are found and zeroed, which shows in the tail of its latency.
pub fn avoid_huge_pages() {
    // A kernel that refuses has none to avoid, or costs only speed.
    let _ = nix::sys::prctl::set_thp_disable(true);
}

/// Has the kernel kill the command's process when the thread that spawns it ends, however it ends.
/// It does not inherit [`avoid_huge_pages`].
pub fn kill_with_parent(command: &mut Command) -> &mut Command {
    let parent = Pid::this();
    let arrange = move || {
        let _ = nix::sys::prctl::set_thp_disable(false);
        nix::sys::prctl::set_pdeathsig(nix::sys::signal::Signal::SIGKILL)?;
        if Pid::parent() == parent { Ok(()) } else { Err(nix::Error::ESRCH.into()) }
    };
    // SAFETY: between fork and exec it makes only system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(arrange) }
}

pub fn open_descriptors() -> io::Result<usize> {
    Ok(std::fs::read_dir("/proc/self/fd")?.count())
}

#[derive(Clone, Copy, Debug)]
pub struct DiskSpace {
    pub total_bytes: u64,
    pub free_bytes: u64,
}

/// Reads the filesystem's counters, which local filesystems keep in memory.
pub fn disk_space(path: &Path) -> io::Result<DiskSpace> {
    let stats = nix::sys::statvfs::statvfs(path)?;
    let out_of_inodes = stats.files() > 0 && stats.files_available() == 0;
    let free_blocks = if out_of_inodes { 0 } else { stats.blocks_available() };
    let unit = stats.fragment_size();
    Ok(DiskSpace { total_bytes: stats.blocks() * unit, free_bytes: free_blocks * unit })
}

/// Whether files in `directory` reach a disk with O_DIRECT. It leaves nothing behind.
pub fn supports_direct_io(directory: &Path) -> io::Result<bool> {
    // tmpfs accepts the flag, but nothing there is durable.
    if [statfs::TMPFS_MAGIC, RAMFS_MAGIC].contains(&statfs::statfs(directory)?.filesystem_type()) {
        return Ok(false);
    }
    let unnamed = std::fs::OpenOptions::new()
        .write(true)
        .custom_flags(libc::O_TMPFILE | libc::O_DIRECT)
        .open(directory);
    match unnamed {
        Err(error) if error.raw_os_error() == Some(libc::EINVAL) => Ok(false),
        // Without unnamed files, or room for one, the first real file gives the answer.
        Err(error) if !matches!(error.raw_os_error(), Some(libc::EOPNOTSUPP | libc::ENOSPC)) => {
            Err(error)
        }
        _ => Ok(true),
    }
}
