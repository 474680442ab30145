//! The reasons for which a real Kafka key has no effect, and what Klamm says about each.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ignored {
    Internals,
    Flushing,
    Cleaning,
    MissingFeature,
    AccessLimit,
    UnusedSecurity,
    BindAddress,
}

impl Ignored {
    /// Whether the author may be relying on the key for protection or reachability.
    pub fn deserves_warning(self) -> bool {
        matches!(self, Self::AccessLimit | Self::UnusedSecurity | Self::BindAddress)
    }

    pub fn explanation(self) -> &'static str {
        match self {
            Self::Internals => "ignored, as Klamm has no JVM, thread pools or ZooKeeper to tune",
            Self::Flushing => "needless, as every record is flushed before it is acknowledged",
            Self::Cleaning => {
                "retention and compaction are not enforced yet, so records stay until their topic \
                 is deleted"
            }
            Self::MissingFeature => {
                "no effect, as Klamm lacks the feature so far (such as groups, transactions, \
                 replication, quotas and metrics)"
            }
            Self::AccessLimit => "these limits are not enforced",
            Self::UnusedSecurity => {
                "no effect, as every listener is plaintext and admits any client"
            }
            Self::BindAddress => "ignored, as only listeners chooses the address to listen on",
        }
    }
}
