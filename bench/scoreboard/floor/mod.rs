//! The floor: the least that a durable broker must do. It receives Produce requests, checksums and
//! decompresses them, writes them durably to a file and replies. Nothing can be read back.

mod connection;
mod journal;
mod produce;
mod topics;

use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::{Arc, mpsc};

use anyhow::{Context, Result};
use futures::StreamExt;
use futures::channel::mpsc::{UnboundedReceiver, unbounded};
use klamm_runtime::net::{Acceptor, ListenOptions, listen};
use klamm_runtime::{Shard, spawn};

use self::journal::Journal;
use self::topics::Topics;
use crate::ring_file::RingFile;

const LISTEN: ListenOptions =
    ListenOptions { backlog: 4096, send_buffer_bytes: None, receive_buffer_bytes: None };

#[derive(clap::Args)]
pub struct Arguments {
    /// Where each shard creates its file
    #[arg(long, required_unless_present = "skip_write")]
    directory: Option<PathBuf>,
    /// Reply without writing, to find the generator's own limit
    #[arg(long, conflicts_with = "directory")]
    skip_write: bool,
    /// Spin before sleeping, as Klamm does, for the lowest latency at the cost of CPU time
    #[arg(long)]
    spin: bool,
    /// The port on 127.0.0.1; 0 picks a free one
    #[arg(long, default_value_t = 0)]
    port: u16,
    /// One shard runs on each
    #[arg(long, value_delimiter = ',', required = true)]
    cpus: Vec<usize>,
}

/// Prints its address, and serves until something fails or the process is killed.
pub fn serve(arguments: Arguments) -> Result<()> {
    klamm_runtime::host::raise_limits()?;
    let listener = listen(SocketAddr::from((Ipv4Addr::LOCALHOST, arguments.port)), LISTEN)
        .with_context(|| format!("cannot listen on port {}", arguments.port))?;
    let address = listener.local_addr()?;
    let topics = Arc::new(Topics::new(address));
    let (report_end, ends) = mpsc::channel();

    let (mut shards, mut queues) = (Vec::new(), Vec::new());
    for (index, &cpu) in arguments.cpus.iter().enumerate() {
        let path = arguments.directory.as_ref().map(|parent| parent.join(format!("floor-{index}")));
        let (queue, streams) = unbounded();
        let (topics, report_end) = (topics.clone(), report_end.clone());
        let shard = Shard::start(format!("floor-{index}"), cpu)?;
        if arguments.spin {
            shard.favour_latency();
        }
        shard.remote().post(move || {
            spawn(async move { drop(report_end.send(run_shard(path, topics, streams).await)) });
        });
        shards.push(shard);
        queues.push(queue);
    }
    shards[0].remote().post(move || {
        let accept_forever = async move {
            let acceptor = Acceptor::new(listener);
            for queue in queues.iter().cycle() {
                queue.unbounded_send(acceptor.accept().await.context("cannot accept")?.0)?;
            }
            Ok(())
        };
        spawn(async move { drop(report_end.send(accept_forever.await)) });
    });
    writeln!(std::io::stdout(), "{address}")?;
    ends.recv()?
}

async fn run_shard(
    path: Option<PathBuf>,
    topics: Arc<Topics>,
    streams: UnboundedReceiver<std::net::TcpStream>,
) -> Result<()> {
    let file = match path {
        Some(path) => Some(RingFile::create(path).await?),
        None => None,
    };
    let journal = file.as_ref().map(|_| Rc::new(Journal::default()));
    let checker = Rc::new(produce::Checker::default());
    let committer = journal.clone();
    spawn(streams.for_each(move |stream| {
        let served = connection::serve(stream, topics.clone(), checker.clone(), journal.clone());
        spawn(async move {
            if let Err(error) = served.await {
                eprintln!("closed a connection: {error:#}");
            }
        });
        std::future::ready(())
    }));
    match committer.zip(file) {
        Some((journal, file)) => journal.commit_forever(file).await,
        None => std::future::pending().await,
    }
}
