//! The raft group: its types, its settings and how it starts.

use std::collections::BTreeMap;
use std::sync::Arc;

use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::impls::BasicNode;
use openraft::network::v2::RaftNetworkV2;
use openraft::network::{RPCOption, RaftNetworkFactory};
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, VoteRequest, VoteResponse,
};
use openraft::type_config::alias;
use openraft::{Config, RaftMetrics, SnapshotPolicy};

use crate::change::Change;
use crate::error::BoxedError;
use crate::state_machine::StateMachine;
use crate::store::Store;

openraft::declare_raft_types!(pub(crate) Types: D = Change, R = ());

pub(crate) type Raft = openraft::Raft<Types, StateMachine>;
pub(crate) type Entry = alias::EntryOf<Types>;
pub(crate) type LogId = alias::LogIdOf<Types>;
pub(crate) type Vote = alias::VoteOf<Types>;
pub(crate) type Membership = alias::StoredMembershipOf<Types>;
pub(crate) type SnapshotMeta = alias::SnapshotMetaOf<Types>;
/// Its data is an encoded [`Image`](crate::metadata::Image).
pub(crate) type Snapshot = alias::SnapshotOf<Types, Vec<u8>>;

fn config() -> Config {
    Config {
        cluster_name: "klamm".to_owned(),
        heartbeat_interval: 500,
        election_timeout_min: 2_000,
        election_timeout_max: 4_000,
        enable_pre_vote: Some(true),
        // `start` calls the election, whatever the node was when it stopped.
        enable_leader_restore: Some(false),
        // The service asks for snapshots: it knows what one costs and whether it fits on the disk.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: 0,
        ..Config::default()
    }
}

/// Returns once the node leads and has applied its whole log.
pub(crate) async fn start(
    node_id: u64,
    store: Store,
    state_machine: StateMachine,
) -> Result<Raft, BoxedError> {
    let config = Arc::new(config().validate()?);
    let raft = Raft::new(node_id, config, NoPeers, store, state_machine).await?;
    if !raft.is_initialized().await? {
        raft.initialize(BTreeMap::from([(node_id, BasicNode::default())])).await?;
    }
    // The only voter has no leader to wait for.
    raft.trigger().elect(false).await?;
    wait_until(&raft, |metrics| {
        let is_caught_up = |applied: LogId| {
            applied.leader_id.term == metrics.current_term
                && Some(applied.index) == metrics.last_log_index
        };
        metrics.state.is_leader() && metrics.last_applied.is_some_and(is_caught_up)
    })
    .await?;
    Ok(raft)
}

/// Fails with the reason if the group stops first.
pub(crate) async fn wait_until(
    raft: &Raft,
    condition: impl Fn(&RaftMetrics<Types>) -> bool + Send + Sync,
) -> Result<(), BoxedError> {
    let is_over = |metrics: &RaftMetrics<_>| metrics.running_state.is_err() || condition(metrics);
    Ok(raft.wait(None).metrics(is_over, "controller").await?.running_state?)
}

/// The network of a group with one member.
struct NoPeers;

fn unreachable_peer() -> Unreachable<Types> {
    Unreachable::new(&openraft::AnyError::error("this controller has no peers"))
}

impl RaftNetworkFactory<Types> for NoPeers {
    type Network = Self;

    async fn new_client(&mut self, _: u64, _: &BasicNode) -> Self {
        Self
    }
}

impl RaftNetworkV2<Types> for NoPeers {
    type SnapshotData = Vec<u8>;

    async fn append_entries(
        &mut self,
        _: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        Err(unreachable_peer().into())
    }

    async fn vote(
        &mut self,
        _: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        Err(unreachable_peer().into())
    }

    // The default would count the peer as granting it.
    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        option: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.vote(request, option).await
    }

    async fn full_snapshot(
        &mut self,
        _: Vote,
        _: Snapshot,
        _: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        Err(unreachable_peer().into())
    }
}
