//! A shard's io_uring: operations that complete once, and descriptors that are watched.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::io;
use std::os::fd::RawFd;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use io_uring::{IoUring, cqueue, opcode, squeue, types};
use slab::Slab;

const SUBMISSION_ENTRIES: u32 = 256;
const COMPLETION_ENTRIES: u32 = 4096;
/// Marks an entry whose completion nobody needs.
const UNTRACKED: u64 = u64::MAX;

enum Slot {
    Running(Option<Waker>),
    Done(i32),
    /// Its future was dropped, so the ring keeps the memory that the kernel may still use.
    Abandoned {
        _resources: Box<dyn Any>,
    },
    Watch(Rc<Readiness>),
}

/// What a multishot poll has reported about a descriptor.
#[derive(Default)]
pub(crate) struct Readiness {
    slot: Cell<Option<usize>>,
    pub events: Cell<u32>,
    pub waker: Cell<Option<Waker>>,
}

pub(crate) struct Ring {
    uring: RefCell<IoUring>,
    slots: RefCell<Slab<Slot>>,
}

impl Ring {
    /// Creates a ring for the calling thread, whose kernel workers stay on `cpu`.
    pub fn new(cpu: usize) -> io::Result<Self> {
        let uring = IoUring::builder()
            .setup_cqsize(COMPLETION_ENTRIES)
            .setup_submit_all()
            .setup_single_issuer()
            .setup_defer_taskrun()
            .setup_taskrun_flag()
            .build(SUBMISSION_ENTRIES)?;
        if cpu >= libc::CPU_SETSIZE as usize {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        // SAFETY: all zeros is the empty set, and `cpu` was checked to lie within it.
        let cpus = unsafe {
            let mut cpus = std::mem::zeroed();
            libc::CPU_SET(cpu, &mut cpus);
            cpus
        };
        uring.submitter().register_iowq_aff(&cpus)?;
        Ok(Self { uring: RefCell::new(uring), slots: RefCell::default() })
    }

    /// Queues `entry`. It reaches the kernel on the next [`Self::enter`].
    ///
    /// # Safety
    /// `resources` must own every descriptor and all memory that `entry` refers to, and that
    /// memory must stay in place when `resources` is moved.
    pub unsafe fn start<R: 'static>(
        self: &Rc<Self>,
        entry: squeue::Entry,
        resources: R,
    ) -> Completion<R> {
        let slot = self.slots.borrow_mut().insert(Slot::Running(None));
        // SAFETY: the `Completion`, or after it the slot, keeps `resources` until the kernel is done.
        unsafe { self.push(entry.user_data(slot as u64)) };
        Completion { ring: self.clone(), slot, resources: Some(resources) }
    }

    /// Reports `events` on `fd` to `readiness` from now on, unless that is already so.
    pub fn watch(&self, fd: RawFd, events: u32, readiness: &Rc<Readiness>) {
        if readiness.slot.get().is_none() {
            let slot = self.slots.borrow_mut().insert(Slot::Watch(readiness.clone()));
            readiness.slot.set(Some(slot));
            let poll = opcode::PollAdd::new(types::Fd(fd), events).multi(true).build();
            // SAFETY: a poll refers to no memory.
            unsafe { self.push(poll.user_data(slot as u64)) };
        }
    }

    pub fn unwatch(&self, readiness: &Readiness) {
        readiness.waker.take();
        if let Some(slot) = readiness.slot.get() {
            let cancel = opcode::AsyncCancel::new(slot as u64).build();
            // SAFETY: a cancellation refers to no memory.
            unsafe { self.push(cancel.user_data(UNTRACKED)) };
        }
    }

    /// Makes sure that the next `entries` go to the kernel together, as linked ones must.
    pub fn make_room(&self, entries: usize) {
        while self.uring.borrow_mut().submission().len() + entries > SUBMISSION_ENTRIES as usize {
            self.enter(Some(Duration::ZERO));
        }
    }

    /// # Safety
    /// What `entry` refers to must stay valid until it completes.
    unsafe fn push(&self, entry: squeue::Entry) {
        self.make_room(1);
        // SAFETY: the caller's promise.
        unsafe { self.uring.borrow_mut().submission().push(&entry) }.expect("room was made");
    }

    /// Whether entering the kernel would submit or complete anything.
    pub fn has_work(&self) -> bool {
        let mut uring = self.uring.borrow_mut();
        let (_, submissions, completions) = uring.split();
        !submissions.is_empty()
            || submissions.taskrun()
            || submissions.cq_overflow()
            || !completions.is_empty()
    }

    /// Submits what is queued, and waits up to `timeout` for a completion.
    pub fn enter(&self, timeout: Option<Duration>) {
        let uring = self.uring.borrow();
        let result = match timeout {
            Some(Duration::ZERO) => uring.submit(),
            Some(timeout) => {
                let timeout = timeout.into();
                uring.submitter().submit_with_args(1, &types::SubmitArgs::new().timespec(&timeout))
            }
            None => uring.submit_and_wait(1),
        };
        if let Err(error) = result {
            let passing = [libc::ETIME, libc::EINTR, libc::EAGAIN, libc::EBUSY, libc::ENOMEM];
            assert!(passing.contains(&error.raw_os_error().unwrap_or(0)), "io_uring: {error}");
        }
    }

    /// Wakes the tasks whose operations have completed.
    pub fn reap(&self) {
        loop {
            let Some(entry) = self.uring.borrow_mut().completion().next() else { return };
            if entry.user_data() != UNTRACKED
                && let Some(waker) = self.complete(&entry)
            {
                waker.wake();
            }
        }
    }

    fn complete(&self, entry: &cqueue::Entry) -> Option<Waker> {
        let key = entry.user_data() as usize;
        let mut slots = self.slots.borrow_mut();
        match &mut slots[key] {
            Slot::Running(waker) => {
                let waker = waker.take();
                slots[key] = Slot::Done(entry.result());
                waker
            }
            Slot::Watch(readiness) => {
                let events = u32::try_from(entry.result()).unwrap_or(libc::POLLIN as u32);
                readiness.events.update(|seen| seen | events);
                let waker = readiness.waker.take();
                if !cqueue::more(entry.flags()) {
                    readiness.slot.set(None);
                    slots.remove(key);
                }
                waker
            }
            Slot::Abandoned { .. } | Slot::Done(_) => {
                slots.remove(key);
                None
            }
        }
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        // Closing a ring does not wait for its operations, so their memory must never be reused.
        std::mem::forget(self.slots.take());
    }
}

/// An operation in flight. It yields the kernel's result and hands its resources back.
pub(crate) struct Completion<R: 'static> {
    ring: Rc<Ring>,
    slot: usize,
    resources: Option<R>,
}

impl<R> Unpin for Completion<R> {}

impl<R> Future for Completion<R> {
    type Output = (io::Result<usize>, R);

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        assert!(this.resources.is_some(), "polled after completion");
        let mut slots = this.ring.slots.borrow_mut();
        let Slot::Done(result) = slots[this.slot] else {
            slots[this.slot] = Slot::Running(Some(context.waker().clone()));
            return Poll::Pending;
        };
        slots.remove(this.slot);
        let result = usize::try_from(result).map_err(|_| io::Error::from_raw_os_error(-result));
        Poll::Ready((result, this.resources.take().expect("checked above")))
    }
}

impl<R> Drop for Completion<R> {
    fn drop(&mut self) {
        let Some(resources) = self.resources.take() else { return };
        let mut slots = self.ring.slots.borrow_mut();
        if matches!(slots[self.slot], Slot::Done(_)) {
            slots.remove(self.slot);
        } else {
            slots[self.slot] = Slot::Abandoned { _resources: Box::new(resources) };
        }
    }
}
