//! TCP. The ring reports readiness and the calls themselves never block, so a waiting connection
//! holds no buffer, and any wait can be dropped.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::rc::Rc;
use std::task::{Context, Poll};

use bytes::{Buf, Bytes, BytesMut};
use smallvec::SmallVec;
use socket2::{Domain, SockRef, Type};

use crate::ring::{Readiness, Ring};
use crate::shard;

const READABLE: u32 = libc::POLLIN as u32;
const WRITABLE: u32 = libc::POLLOUT as u32;
const PEER_CLOSED: u32 = libc::POLLRDHUP as u32;
/// One call sends at most this much, so that it cannot hold up the shard.
pub const SEND_STEP_BYTES: usize = 256 << 10;

/// One direction of a descriptor. The watch is edge-triggered, and starts at the first wait.
struct Interest {
    ring: Rc<Ring>,
    fd: i32,
    events: u32,
    readiness: Rc<Readiness>,
}

impl Interest {
    fn new(fd: &impl AsRawFd, events: u32) -> Self {
        let readiness = Rc::new(Readiness::default());
        readiness.events.set(events & !PEER_CLOSED);
        Self { ring: shard::current().ring.clone(), fd: fd.as_raw_fd(), events, readiness }
    }

    fn poll(&self, context: &mut Context<'_>, wanted: u32) -> Poll<()> {
        if self.readiness.events.get() & wanted != 0 {
            return Poll::Ready(());
        }
        self.readiness.waker.set(Some(context.waker().clone()));
        self.ring.watch(self.fd, self.events, &self.readiness);
        Poll::Pending
    }

    /// Hang-ups and errors stay set: no further edge would announce them again.
    fn exhausted(&self) {
        self.readiness.events.update(|events| events & !(READABLE | WRITABLE));
    }

    async fn retry<T>(&self, mut call: impl FnMut() -> io::Result<T>) -> io::Result<T> {
        loop {
            poll_fn(|context| self.poll(context, u32::MAX)).await;
            if let Some(output) = self.unless_blocked(call())? {
                return Ok(output);
            }
        }
    }

    fn unless_blocked<T>(&self, result: io::Result<T>) -> io::Result<Option<T>> {
        match result {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                self.readiness.events.set(0);
                Ok(None)
            }
            Err(error) if error.kind() == io::ErrorKind::Interrupted => Ok(None),
            result => result.map(Some),
        }
    }
}

impl Drop for Interest {
    fn drop(&mut self) {
        self.ring.unwatch(&self.readiness);
    }
}

/// Kernel settings that a listener's connections inherit.
#[derive(Clone, Copy, Debug)]
pub struct ListenOptions {
    pub backlog: i32,
    pub send_buffer_bytes: Option<usize>,
    pub receive_buffer_bytes: Option<usize>,
}

/// Binds without SO_REUSEPORT, so that a second broker cannot share the port unnoticed.
pub fn listen(address: SocketAddr, options: ListenOptions) -> io::Result<TcpListener> {
    let socket = new_socket(address)?;
    socket.set_reuse_address(true)?;
    socket.set_keepalive(true)?;
    if address.is_ipv6() {
        socket.set_only_v6(!address.ip().is_unspecified())?;
    }
    if let Some(bytes) = options.send_buffer_bytes {
        socket.set_send_buffer_size(bytes)?;
    }
    if let Some(bytes) = options.receive_buffer_bytes {
        socket.set_recv_buffer_size(bytes)?;
    }
    socket.bind(&address.into())?;
    socket.listen(options.backlog)?;
    Ok(socket.into())
}

fn new_socket(address: SocketAddr) -> io::Result<socket2::Socket> {
    socket2::Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)
}

pub struct Acceptor {
    incoming: Interest,
    listener: TcpListener,
}

impl Acceptor {
    /// Takes a listener from [`listen`].
    pub fn new(listener: TcpListener) -> Self {
        Self { incoming: Interest::new(&listener, READABLE), listener }
    }

    /// The stream belongs to no shard until it becomes a [`Socket`].
    pub async fn accept(&self) -> io::Result<(TcpStream, SocketAddr)> {
        self.incoming.retry(|| self.listener.accept()).await
    }
}

/// A connection on this shard. One task may read while another writes.
pub struct Socket {
    reads: Interest,
    writes: Interest,
    stream: TcpStream,
}

impl Socket {
    pub fn new(stream: TcpStream) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        stream.set_nodelay(true)?;
        let reads = Interest::new(&stream, READABLE | PEER_CLOSED);
        Ok(Self { reads, writes: Interest::new(&stream, WRITABLE), stream })
    }

    pub async fn connect(address: SocketAddr) -> io::Result<Self> {
        let socket = new_socket(address)?;
        match socket.connect(&address.into()) {
            Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => return Err(error),
            _ => {}
        }
        let socket = Self::new(socket.into())?;
        socket.writes.exhausted();
        poll_fn(|context| socket.writes.poll(context, u32::MAX)).await;
        socket.stream.take_error()?.map_or(Ok(socket), Err)
    }

    /// Takes the connection off this shard, so that another can adopt it.
    pub fn into_stream(self) -> TcpStream {
        self.stream
    }

    /// Waits until a read is likely to make progress.
    pub async fn readable(&self) {
        poll_fn(|context| self.reads.poll(context, u32::MAX)).await;
    }

    /// Waits until the peer has closed its side, whether or not data is left to read.
    pub async fn closed_by_peer(&self) {
        poll_fn(|context| self.reads.poll(context, !READABLE)).await;
    }

    /// Reads into the spare capacity of `buffer`. Zero means that the peer has closed.
    pub async fn read(&self, buffer: &mut BytesMut) -> io::Result<usize> {
        loop {
            self.readable().await;
            if let Some(count) = self.try_read(buffer)? {
                return Ok(count);
            }
        }
    }

    /// Like [`Self::read`], but gives nothing where that would wait.
    pub fn try_read(&self, buffer: &mut BytesMut) -> io::Result<Option<usize>> {
        self.try_read_at_most(buffer, usize::MAX)
    }

    /// Like [`Self::try_read`], with a limit that keeps the call short.
    pub fn try_read_at_most(
        &self,
        buffer: &mut BytesMut,
        limit_bytes: usize,
    ) -> io::Result<Option<usize>> {
        let room = limit_bytes.min(buffer.capacity() - buffer.len());
        let received = SockRef::from(&self.stream).recv(&mut buffer.spare_capacity_mut()[..room]);
        let Some(count) = self.reads.unless_blocked(received)? else { return Ok(None) };
        // SAFETY: the kernel has initialised `count` bytes of the spare capacity.
        unsafe { buffer.set_len(buffer.len() + count) };
        if 0 < count && count < room {
            self.reads.exhausted();
        }
        Ok(Some(count))
    }

    /// Sends some of `parts` and removes that from them. With `more`, the kernel holds back a
    /// short last packet for what follows.
    pub async fn send(&self, parts: &mut VecDeque<Bytes>, more: bool) -> io::Result<()> {
        let mut count = {
            let mut slices = SmallVec::<[IoSlice; 8]>::new();
            let mut total_bytes = 0;
            for part in parts.iter().take(libc::UIO_MAXIOV as usize) {
                if total_bytes >= SEND_STEP_BYTES {
                    break;
                }
                total_bytes += part.len();
                slices.push(IoSlice::new(part));
            }
            let more = more || slices.len() < parts.len();
            let flags = libc::MSG_NOSIGNAL | if more { libc::MSG_MORE } else { 0 };
            let socket = SockRef::from(&self.stream);
            self.writes.retry(|| socket.send_vectored_with_flags(&slices, flags)).await?
        };
        while let Some(part) = parts.pop_front_if(|part| part.len() <= count) {
            count -= part.len();
        }
        if let Some(part) = parts.front_mut() {
            part.advance(count);
        }
        Ok(())
    }

    /// Waits until a send is likely to make progress.
    pub async fn writable(&self) {
        poll_fn(|context| self.writes.poll(context, u32::MAX)).await;
    }

    /// Sends up to `len` bytes of `file` with sendfile, and returns how many, which is none if the
    /// socket is full. They must be in the page cache, or the call blocks the shard.
    pub fn try_send_file(
        &self,
        file: BorrowedFd<'_>,
        position: u64,
        len: usize,
    ) -> io::Result<usize> {
        let sent = SockRef::from(&self.stream).sendfile(
            &file,
            position as usize,
            std::num::NonZero::new(len),
        );
        match self.writes.unless_blocked(sent)? {
            Some(0) => Err(io::ErrorKind::UnexpectedEof.into()),
            count => Ok(count.unwrap_or(0)),
        }
    }
}
