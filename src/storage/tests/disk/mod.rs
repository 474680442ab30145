//! A seeded disk. Operations take effect one at a time, when [`SimDisk::step`] is called, after
//! delays of their own and so in any order.

mod calls;
mod contents;
mod tree;

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use futures::channel::oneshot;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use self::calls::Handle;
use self::contents::Change;
use self::tree::Tree;

pub const ROOT: &str = "/";

#[derive(Clone, Copy, Debug)]
pub enum Crash {
    /// Keeps some of what was not flushed.
    PowerCut,
    /// Leaves everything visible, and as unflushed as it was.
    Kill,
}

struct Operation {
    changes_disk: bool,
    /// The file and the bytes of a write.
    writes: Option<(usize, Range<usize>)>,
    finish: Box<dyn FnOnce(&mut State) + Send>,
}

/// Makes `count` more of the calls that `applies` to succeed, and the next one fail with EIO.
pub struct Fault {
    pub applies: fn(Call, &Path) -> bool,
    pub count: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Call {
    Write,
    Flush,
}

struct State {
    tree: Tree,
    rng: SmallRng,
    now: u64,
    /// By the time when each is due, and then by arrival.
    in_flight: BTreeMap<(u64, u64), Operation>,
    started_count: u64,
    handles: Vec<Weak<Handle>>,
    capacity_bytes: Option<usize>,
    /// How much of each segment file has been given to readers.
    served_bytes: BTreeMap<usize, usize>,
    written_bytes: usize,
    fault: Option<Fault>,
    /// Writes to files whose path has this in it take long.
    slow_path: Option<&'static str>,
}

impl State {
    fn used_bytes(&self) -> usize {
        self.tree.used_bytes(self.handles.iter().filter_map(Weak::upgrade).map(|open| open.file))
    }

    fn free_bytes(&self) -> usize {
        self.capacity_bytes.map_or(1 << 40, |capacity| capacity.saturating_sub(self.used_bytes()))
    }

    fn check_fault(&mut self, call: Call, path: &Path) -> io::Result<()> {
        let Some(fault) = self.fault.as_mut().filter(|fault| (fault.applies)(call, path)) else {
            return Ok(());
        };
        match fault.count.checked_sub(1) {
            Some(count) => fault.count = count,
            None => self.fault = None,
        }
        if self.fault.is_some() { Ok(()) } else { Err(io::Error::from_raw_os_error(5)) }
    }

    fn change(&mut self, file: usize, change: Change) {
        let moment = self.tree.moment;
        self.tree.file_mut(file).change(moment, change);
    }
}

#[derive(Clone)]
pub struct SimDisk(Arc<Mutex<State>>);

impl SimDisk {
    pub fn new(seed: u64) -> Self {
        Self::assemble(Tree::new(), SmallRng::seed_from_u64(seed), None)
    }

    fn assemble(tree: Tree, rng: SmallRng, capacity_bytes: Option<usize>) -> Self {
        Self(Arc::new(Mutex::new(State {
            tree,
            rng,
            now: 0,
            in_flight: BTreeMap::new(),
            started_count: 0,
            handles: Vec::new(),
            capacity_bytes,
            served_bytes: BTreeMap::new(),
            written_bytes: 0,
            fault: None,
            slow_path: None,
        })))
    }

    /// A copy as a crash at this moment would leave it. This disk carries on.
    pub fn after(&self, crash: Crash, seed: u64) -> Self {
        let state = self.state();
        let (mut tree, mut rng) = (state.tree.clone(), SmallRng::seed_from_u64(seed));
        if let Crash::PowerCut = crash {
            tree.cut_power(&mut rng);
        }
        Self::assemble(tree, rng, state.capacity_bytes)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    /// Like the kernel, the disk finishes an operation even if its future is dropped.
    async fn start<T: Send + 'static>(
        &self,
        changes_disk: bool,
        writes: Option<(&Handle, Range<usize>)>,
        effect: impl FnOnce(&mut State) -> T + Send + 'static,
    ) -> T {
        let (sender, receiver) = oneshot::channel();
        {
            let state = &mut *self.state();
            let slow = writes.as_ref().zip(state.slow_path);
            let longest = match state.rng.random_range(0..30) {
                _ if slow.is_some_and(|((handle, _), part)| handle.path_has(part)) => 3_000,
                0 => 300,
                _ => 10,
            };
            let due = state.now + state.rng.random_range(1..=longest);
            let writes = writes.map(|(handle, range)| (handle.file, range));
            let finish = Box::new(move |state: &mut State| _ = sender.send(effect(state)));
            state.started_count += 1;
            let operation = Operation { changes_disk, writes, finish };
            state.in_flight.insert((due, state.started_count), operation);
        }
        receiver.await.unwrap()
    }

    /// Waits as long as some operation might.
    pub async fn pause(&self) {
        self.start(false, None, |_| ()).await;
    }

    /// Whether the next step would change the disk, if there is a next step.
    pub fn next_step_changes(&self) -> Option<bool> {
        self.state().in_flight.values().next().map(|operation| operation.changes_disk)
    }

    /// Finishes one operation, and returns the time.
    pub fn step(&self) -> u64 {
        let state = &mut *self.state();
        let ((due, _), operation) = state.in_flight.pop_first().unwrap();
        state.now = due;
        state.tree.moment += 1;
        (operation.finish)(state);
        due
    }

    pub fn written_bytes(&self) -> usize {
        self.state().written_bytes
    }

    pub fn free_bytes(&self) -> usize {
        self.state().free_bytes()
    }

    /// Changes the capacity, as if a stranger had taken or freed the difference.
    pub fn leave_free(&self, bytes: usize) {
        let mut state = self.state();
        state.capacity_bytes = Some(state.used_bytes() + bytes);
    }

    pub fn inject(&self, fault: Fault) {
        self.state().fault = Some(fault);
    }

    pub fn fault_is_pending(&self) -> bool {
        self.state().fault.is_some()
    }

    pub fn slow_down(&self, path_part: &'static str) {
        self.state().slow_path = Some(path_part);
    }

    pub fn paths(&self) -> Vec<PathBuf> {
        self.state().tree.walk(Path::new(ROOT)).into_keys().collect()
    }

    pub fn contents(&self, path: &Path) -> Option<Vec<u8>> {
        let tree = &self.state().tree;
        let image = &tree.file(tree.find_file(path).ok()?).visible;
        Some(image.read(0, image.len))
    }

    pub fn flip(&self, path: &Path, position: usize, mask: u8) {
        let tree = &mut self.state().tree;
        tree.file_mut(tree.find_file(path).unwrap()).flip(position, mask);
    }

    pub fn truncate(&self, path: &Path, len: usize) {
        let state = &mut *self.state();
        let file = state.tree.find_file(path).unwrap();
        state.change(file, Change::SetLen(len));
        state.tree.file_mut(file).flush(u64::MAX);
    }

    /// Renames durably, or without `to` removes.
    pub fn take_away(&self, path: &Path, to: Option<&Path>) {
        let tree = &mut self.state().tree;
        match to {
            Some(to) => tree.rename(path, to).unwrap(),
            None => tree.remove(path).unwrap(),
        }
        tree.flush_directory(path.parent().unwrap(), u64::MAX).unwrap();
    }
}
