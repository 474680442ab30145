use std::cell::RefCell;
use std::collections::VecDeque;
use std::os::fd::AsFd;
use std::rc::Rc;
use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};
use futures::channel::oneshot;
use futures::{FutureExt, join};
use klamm_runtime::fs::{Access, File};
use klamm_runtime::net::{self, Acceptor, ListenOptions, Socket};
use klamm_runtime::time::{sleep, sleep_until, timeout};
use klamm_runtime::{BlockBuffer, Budget, Shard, Signal, host, run_on_new_shard, spawn, yield_now};

fn first_cpu() -> usize {
    host::allowed_cpus().unwrap()[0]
}

fn on_shard<F: Future<Output = ()> + 'static>(test: impl FnOnce() -> F + Send + 'static) {
    run_on_new_shard("test", first_cpu(), test).unwrap();
}

async fn socket_pair() -> (Socket, Socket) {
    let options = ListenOptions { backlog: 1, send_buffer_bytes: None, receive_buffer_bytes: None };
    let listener = net::listen("127.0.0.1:0".parse().unwrap(), options).unwrap();
    let address = listener.local_addr().unwrap();
    let acceptor = Acceptor::new(listener);
    let (client, accepted) = join!(Socket::connect(address), acceptor.accept());
    (client.unwrap(), Socket::new(accepted.unwrap().0).unwrap())
}

async fn read_to_end(socket: &Socket) -> BytesMut {
    let mut received = BytesMut::new();
    loop {
        received.reserve(4096);
        if socket.read(&mut received).await.unwrap() == 0 {
            return received;
        }
    }
}

#[test]
fn timers_fire_in_order_and_never_early() {
    on_shard(|| async {
        let start = Instant::now();
        let fired = RefCell::new(Vec::new());
        let after = async |ms| {
            let due = start + Duration::from_millis(ms);
            sleep_until(due).await;
            assert!(Instant::now() >= due);
            fired.borrow_mut().push(ms);
        };
        join!(after(1), after(5), after(20));
        assert_eq!(fired.into_inner(), [1, 5, 20]);
        assert_eq!(timeout(Duration::from_millis(1), sleep(Duration::MAX)).await, None);
    });
}

#[test]
fn calls_start_on_the_other_shard_in_order() {
    let other = Shard::start("other".into(), first_cpu()).unwrap();
    let remote = other.remote().clone();
    thread_local!(static COUNT: std::cell::Cell<u32> = const { std::cell::Cell::new(0) });
    on_shard(move || async move {
        let calls =
            (0..10_000).map(|_| remote.call(|| std::future::ready(COUNT.replace(COUNT.get() + 1))));
        assert!(futures::future::join_all(calls).await.into_iter().eq(0..10_000));
        assert_eq!(COUNT.get(), 0);
    });
}

#[test]
fn dropping_a_call_cancels_its_work() {
    let other = Shard::start("other".into(), first_cpu()).unwrap();
    let (alive, ended) = oneshot::channel::<()>();
    drop(other.remote().call(move || async move {
        std::future::pending::<()>().await;
        drop(alive);
    }));
    assert!(futures::executor::block_on(ended).is_err());
}

#[test]
fn a_large_send_arrives_whole_and_then_the_close() {
    on_shard(|| async {
        let (client, server) = socket_pair().await;
        let mut parts: VecDeque<Bytes> = (0..3000).map(|i| vec![i as u8; 7001].into()).collect();
        let expected: Vec<u8> = parts.iter().flatten().copied().collect();
        spawn(async move {
            while !parts.is_empty() {
                client.send(&mut parts, false).await.unwrap();
            }
        });
        assert!(read_to_end(&server).await == expected);
    });
}

#[test]
fn direct_writes_come_back_through_reads_and_sendfile() {
    let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let path = directory.path().join("file");
    on_shard(move || async move {
        let blocks: Vec<Bytes> = (0..1500).map(|i| BlockBuffer::padded(&[i as u8; 4096])).collect();
        let expected = blocks.concat();
        let direct = File::open(path.clone(), Access::DirectWrite).await.unwrap();
        direct.write_durably_at(0, blocks[0].clone()).await.unwrap();
        direct.write_at(4096, blocks[1..].to_vec()).await.unwrap();
        assert!(direct.read_at(0, expected.len() + 8192).await.unwrap() == expected);

        let cached = File::open(path, Access::Cached).await.unwrap();
        assert_eq!(cached.read_at(4090, 10).await.unwrap(), expected[4090..4100]);
        let (client, server) = socket_pair().await;
        let len = expected.len();
        spawn(async move {
            let mut sent = 0;
            while sent < len {
                client.writable().await;
                sent += client.try_send_file(cached.as_fd(), sent as u64, len - sent).unwrap();
            }
        });
        assert!(read_to_end(&server).await == expected);
    });
}

#[test]
fn a_budget_serves_waiters_in_order_and_survives_one_leaving() {
    on_shard(|| async {
        let budget = Budget::new(10);
        let held = budget.reserve(8).await;
        let mut leaver = Box::pin(budget.reserve(9));
        let mut oversized = Box::pin(budget.reserve(50));
        assert!(futures::poll!(&mut leaver).is_pending());
        assert!(futures::poll!(&mut oversized).is_pending());
        assert!(budget.try_reserve(1).is_none(), "a small request jumped the queue");
        drop((leaver, held));
        drop(oversized.await);
        assert_eq!(budget.available(), 10);
    });
}

#[test]
fn a_signal_wakes_only_those_who_waited_before_it() {
    on_shard(|| async {
        let signal = Rc::new(Signal::default());
        let early = signal.next();
        let raiser = signal.clone();
        spawn(async move {
            yield_now().await;
            raiser.raise();
        });
        early.await;
        assert!(signal.next().now_or_never().is_none());
    });
}
