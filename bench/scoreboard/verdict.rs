//! Whether a figure meets its target, by itself or by the floor rule.

use serde::Serialize;

use crate::figures::{Metric, Series, Server, Trials};
use crate::rows::{Line, Target};

/// A latency up to this many times the floor's meets any target.
const FLOOR_LATENCY_FACTOR: f64 = 1.25;
/// So does this share of the floor's rate, if it does not cost too much CPU.
const FLOOR_RATE_SHARE: f64 = 0.8;

/// From best to worst. A row gets the worst of its lines.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Met,
    MetAtFloor,
    /// A figure that the target needs was not measured in every round.
    Open,
    Short,
    Failed,
}

impl Verdict {
    pub fn label(self) -> &'static str {
        match self {
            Self::Met => "met",
            Self::MetAtFloor => "met at the floor",
            Self::Open => "not judged",
            Self::Short => "short",
            Self::Failed => "failed",
        }
    }
}

/// Nothing, for a line without a target.
pub fn judge(line: &Line, trials: &Trials) -> Option<Verdict> {
    let target = line.target?;
    if trials.has_failed(line.subject()) {
        return Some(Verdict::Failed);
    }
    let Some(ours) = trials.spread(line.subject(), line.metric).map(|spread| spread.median) else {
        return Some(Verdict::Open);
    };
    let at_floor = is_at_floor(line, trials, ours);
    let is_met = match target {
        Target::Floor => at_floor.map(|_| false),
        Target::Lead(ratio, peer) => {
            lead_over((line.case.name, peer), line.metric, ours, trials).map(|lead| lead >= ratio)
        }
        Target::Within(factor, case) => {
            let other = whole_median((case.name, Server::Klamm), line.metric, trials);
            other.map(|other| ours <= factor * other)
        }
        Target::Bound(bound) => Some(line.metric.lead(ours, bound) >= 1.0),
    };
    let floor_could_decide = line.metric.floor_latency().is_some()
        || (matches!(target, Target::Lead(..)) && line.metric.per_cpu().is_some());
    let lacks_floor = floor_could_decide && trials.has_failed((line.case.name, Server::Floor));
    Some(match (is_met, at_floor) {
        (Some(true), _) => Verdict::Met,
        (_, Some(true)) => Verdict::MetAtFloor,
        (Some(false), _) if !lacks_floor => Verdict::Short,
        _ => Verdict::Open,
    })
}

fn is_at_floor(line: &Line, trials: &Trials, ours: f64) -> Option<bool> {
    let floor = (line.case.name, Server::Floor);
    if let Some(latency) = line.metric.floor_latency() {
        return Some(ours <= FLOOR_LATENCY_FACTOR * whole_median(floor, latency, trials)?);
    }
    let (Some(Target::Lead(ratio, peer)), Some(per_cpu)) = (line.target, line.metric.per_cpu())
    else {
        return None;
    };
    let our_work = trials.spread(line.subject(), per_cpu)?.median;
    let work_lead = |server| lead_over((line.case.name, server), per_cpu, our_work, trials);
    let is_frugal = work_lead(Server::Floor)? >= FLOOR_RATE_SHARE
        || work_lead(peer).is_some_and(|lead| lead >= ratio);
    Some(lead_over(floor, line.metric, ours, trials)? >= FLOOR_RATE_SHARE && is_frugal)
}

fn lead_over(other: Series, metric: Metric, ours: f64, trials: &Trials) -> Option<f64> {
    Some(metric.lead(ours, whole_median(other, metric, trials)?))
}

/// Nothing if a round failed, since the rounds that are left may not be typical.
fn whole_median(series: Series, metric: Metric, trials: &Trials) -> Option<f64> {
    trials.spread(series, metric).filter(|_| !trials.has_failed(series)).map(|spread| spread.median)
}

#[cfg(test)]
mod tests {
    use super::Verdict::*;
    use super::*;
    use crate::cases::{NEIGHBOUR, PING, SMALL, STEADY};
    use crate::figures::Metric::*;
    use crate::figures::Server::{Floor, Kafka, Klamm};

    /// Klamm's, Kafka's and the floor's rate, each with its work per CPU second.
    fn small(figures: &[(Server, f64, f64)]) -> Option<Verdict> {
        let trials = figures.iter().fold(Trials::default(), |trials, &(server, rate, work)| {
            let series = (SMALL.name, server);
            trials.with(series, RecordsPerS, &[rate]).with(series, RecordsPerCpuS, &[work])
        });
        let target = Some(Target::Lead(5.0, Kafka));
        judge(&Line { case: &SMALL, metric: RecordsPerS, target }, &trials)
    }

    #[test]
    fn a_rate_meets_its_ratio_or_falls_short() {
        assert_eq!(small(&[(Klamm, 50.0, 1.0), (Kafka, 10.0, 10.0)]), Some(Met));
        assert_eq!(small(&[(Klamm, 49.0, 99.0), (Kafka, 10.0, 10.0)]), Some(Short));
    }

    #[test]
    fn a_rate_near_the_floor_counts_only_if_it_is_cheap_enough() {
        let with_floor = |rate, work, floor_work| {
            small(&[(Klamm, rate, work), (Kafka, 10.0, 10.0), (Floor, 50.0, floor_work)])
        };
        assert_eq!(with_floor(40.0, 50.0, 500.0), Some(MetAtFloor));
        assert_eq!(with_floor(40.0, 40.0, 50.0), Some(MetAtFloor));
        assert_eq!(with_floor(40.0, 39.0, 50.0), Some(Short));
        assert_eq!(with_floor(39.0, 99.0, 50.0), Some(Short));
    }

    #[test]
    fn without_kafka_only_the_floor_can_decide() {
        assert_eq!(small(&[(Klamm, 40.0, 40.0), (Floor, 50.0, 50.0)]), Some(MetAtFloor));
        assert_eq!(small(&[(Klamm, 10.0, 10.0), (Floor, 50.0, 50.0)]), Some(Open));
        assert_eq!(small(&[(Kafka, 10.0, 10.0), (Floor, 50.0, 50.0)]), Some(Open));
    }

    #[test]
    fn end_to_end_latency_is_held_against_the_floors_produce_latency() {
        let line =
            Line { case: &STEADY, metric: EndToEndP99Ms, target: Some(Target::Lead(5.0, Kafka)) };
        for (ours, verdict) in [(2.0, Met), (2.5, MetAtFloor), (2.6, Short)] {
            let trials = Trials::default()
                .with((STEADY.name, Klamm), EndToEndP99Ms, &[0.1, ours, 99.0])
                .with((STEADY.name, Kafka), EndToEndP99Ms, &[10.0; 3])
                .with((STEADY.name, Floor), ProduceP50Ms, &[1.0; 3])
                .with((STEADY.name, Floor), ProduceP99Ms, &[2.0; 3]);
            assert_eq!(judge(&line, &trials), Some(verdict), "{ours}");
        }
    }

    #[test]
    fn the_other_targets_have_their_own_limits() {
        let cases = [
            (Target::Floor, ProduceP50Ms, 1.25, MetAtFloor),
            (Target::Floor, ProduceP50Ms, 1.3, Short),
            (Target::Within(2.0, &PING), ProduceP50Ms, 3.0, Met),
            (Target::Within(2.0, &PING), ProduceP50Ms, 3.1, Short),
            (Target::Bound(1.1), DiskBytesPerByte, 1.1, Met),
            (Target::Bound(1.1), DiskBytesPerByte, 1.2, Short),
            (Target::Bound(1536.0), MibPerS, 1600.0, Met),
            (Target::Bound(1536.0), MibPerS, 1500.0, Short),
        ];
        for (target, metric, ours, verdict) in cases {
            let trials = Trials::default()
                .with((NEIGHBOUR.name, Klamm), metric, &[ours])
                .with((NEIGHBOUR.name, Floor), metric, &[1.0])
                .with((PING.name, Klamm), metric, &[1.5]);
            let line = Line { case: &NEIGHBOUR, metric, target: Some(target) };
            assert_eq!(judge(&line, &trials), Some(verdict), "{metric:?} {ours}");
        }
    }

    #[test]
    fn a_failed_round_of_the_series_that_decides_leaves_the_line_not_judged() {
        let (lead, within) = (Target::Lead(5.0, Kafka), Target::Within(2.0, &PING));
        for (target, kafka, floor, (case, server), verdict) in [
            (lead, 10.0, 0.1, (STEADY.name, Kafka), Open),
            (lead, 10.0, 0.1, (STEADY.name, Floor), Met),
            (lead, 1.0, 1.0, (STEADY.name, Floor), Open),
            (lead, 1.0, 1.0, (STEADY.name, Kafka), MetAtFloor),
            (Target::Floor, 1.0, 1.0, (STEADY.name, Floor), Open),
            (within, 1.0, 0.1, (PING.name, Klamm), Open),
        ] {
            let mut trials = Trials::default()
                .with((STEADY.name, Klamm), ProduceP50Ms, &[1.0; 3])
                .with((STEADY.name, Kafka), ProduceP50Ms, &[kafka; 3])
                .with((STEADY.name, Floor), ProduceP50Ms, &[floor; 3])
                .with((PING.name, Klamm), ProduceP50Ms, &[1.0; 3]);
            let failed = trials.0.iter_mut().find(|t| (t.case, t.server) == (case, server));
            failed.unwrap().failure = Some("it timed out".into());
            let line = Line { case: &STEADY, metric: ProduceP50Ms, target: Some(target) };
            assert_eq!(judge(&line, &trials), Some(verdict), "{case} on {server:?}");
        }
    }

    #[test]
    fn one_failed_round_fails_the_line() {
        let mut trials = Trials::default().with((SMALL.name, Klamm), RecordsPerS, &[9.0; 3]);
        trials.0[1].failure = Some("1 record was lost".into());
        let line = Line { case: &SMALL, metric: RecordsPerS, target: Some(Target::Bound(1.0)) };
        assert_eq!(judge(&line, &trials), Some(Failed));
        assert_eq!(judge(&Line { target: None, ..line }, &trials), None);
    }
}
