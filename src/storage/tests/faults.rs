//! Writes and flushes that fail with EIO.

use std::path::Path;

use futures::future::join;

use super::disk::{Call, Fault};
use super::node::{Node, Settings};
use super::simulation::Simulation;
use super::workload::Workload;
use super::{KIB, for_each_seed};
use crate::StorageError;

fn is_segment_flush(call: Call, path: &Path) -> bool {
    call == Call::Flush && path.extension().is_some_and(|extension| extension == "log")
}

#[test]
fn a_failed_write_or_flush_is_reported_and_loses_nothing_acknowledged() {
    for_each_seed(120, |seed| {
        let workload = if seed % 5 == 4 { Workload::BULK } else { Workload::SMALL };
        let mut simulation = Simulation::new(seed, workload.tight_settings(seed));
        let node = &simulation.node;
        node.disk.inject(match node.chance(0.3) {
            true => Fault { applies: is_segment_flush, count: node.random(..6) },
            false => Fault { applies: |_, _| true, count: node.random(..200) },
        });
        let result = simulation.run(async |node| {
            node.start().await?;
            workload.run(node).await?;
            node.close().await
        });
        assert!(matches!(result, Ok(()) | Err(StorageError::Io { .. })), "{result:?}");
        assert!(result.is_ok() || !simulation.node.disk.fault_is_pending());
        simulation.node.restarted(simulation.node.any_crash());
    });
}

/// Another log's slow writes keep the checkpoint from ending, and so from reporting its failure.
#[test]
fn a_bulk_write_does_not_repeat_a_flush_that_failed_in_a_checkpoint() {
    for_each_seed(8, |seed| {
        let settings = Settings { memory_bytes: 1 << 30, ticks: false, ..Settings::PLAIN };
        let mut simulation = Simulation::started(seed, settings);
        simulation.run(async |node| {
            let [fast, slow] = ["fast-0", "slow-0"].map(|name| node.log_named(name));
            node.disk.slow_down("slow-0");
            node.disk.inject(Fault { applies: is_segment_flush, count: 0 });
            while !node.store(fast).journal.wants_checkpoint() {
                node.produce(slow, 20 * KIB).await.unwrap();
                _ = node.produce(fast, 20 * KIB).await;
            }
            while node.disk.fault_is_pending() {
                node.disk.pause().await;
            }
            assert!(matches!(node.produce(fast, 300 * KIB).await, Err(StorageError::Io { .. })));
        });
        simulation.node.restarted(simulation.node.any_crash());
    });
}

#[test]
fn a_close_does_not_repeat_a_flush_that_failed() {
    for_each_seed(8, |seed| {
        let settings = Settings { journal_bytes: 256 * KIB, ticks: false, ..Settings::PLAIN };
        let mut simulation = Simulation::started(seed, settings);
        simulation.run(async |node: &Node| {
            let id = node.log_named("topic-0");
            node.disk.inject(Fault { applies: is_segment_flush, count: 0 });
            while !node.store(id).journal.wants_checkpoint() {
                node.produce(id, 10 * KIB).await.unwrap();
            }
            // The checkpoint is now under way, and the close waits behind it.
            node.disk.pause().await;
            let (closed, failure) = join(node.close(), node.store(id).failed()).await;
            assert!(matches!((closed, failure), (Err(_), StorageError::Io { .. })));
        });
        simulation.node.restarted(simulation.node.any_crash());
    });
}
