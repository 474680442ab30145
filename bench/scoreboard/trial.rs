//! One case on one server. Only that server runs meanwhile.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::broker::{Broker, Launcher, Program};
use crate::cases::{Case, KAFKA_WARM_UP, Kind, Placement};
use crate::figures::{Metric, Server, Values};
use crate::load::{self, Measured};
use crate::machine::{Cpus, Machine, pin_this_thread};
use crate::spinner::Spinner;
use crate::usage::{self, Meter};
use crate::{admin, interrupt};

const KAFKA_WARM_UP_TIME: Duration = Duration::from_secs(45);
/// For a start's last work to end, and then to watch the idle server.
const SETTLING_TIME: Duration = Duration::from_secs(1);
const IDLE_TIME: Duration = Duration::from_secs(2);
const TOPIC: &str = "scoreboard";

pub struct Runner<'a> {
    launcher: Launcher,
    machine: &'a Machine,
    /// Frozen between its trials.
    warm_kafka: Option<Broker>,
}

impl<'a> Runner<'a> {
    pub fn new(launcher: Launcher, machine: &'a Machine) -> Self {
        Self { launcher, machine, warm_kafka: None }
    }

    pub fn run(&mut self, case: &Case, server: Server) -> Result<Measured> {
        let (broker_cpus, generator_cpus) = self.cpus(case.placement);
        let program = match server {
            Server::Klamm => Program::Klamm,
            Server::Floor if case.kind == Kind::Generator => Program::FloorWithoutWrite,
            Server::Floor
                if matches!(case.placement, Placement::Latency | Placement::Neighbour) =>
            {
                Program::SpinningFloor
            }
            Server::Floor => Program::Floor,
            _ if case.kind.times_a_start() => Program::FreshKafka,
            _ => Program::WarmKafka,
        };
        if program != Program::WarmKafka {
            pin_this_thread(&generator_cpus)?;
            let mut broker = self.launcher.start(program, &broker_cpus)?;
            let mut measured = self.measure(case, server, &mut broker, &generator_cpus)?;
            if server == Server::Klamm {
                measured
                    .values
                    .insert(Metric::PeakResidentMib, usage::memory(&broker)?.peak_resident_mib);
            }
            drop(broker);
            self.launcher.sync()?;
            return Ok(measured);
        }
        // After a failure it is dropped, since its topics may be left.
        let mut kafka = self.warm_kafka.take().map_or_else(|| self.warm_up_kafka(), Ok)?;
        pin_this_thread(&generator_cpus)?;
        kafka.thaw_on(&broker_cpus)?;
        // Klamm has a shard on each CPU, so Kafka gets a thread of each kind there.
        let has_more_threads = broker_cpus.len() > 1;
        if has_more_threads {
            self.launcher.set_kafka_threads(&kafka, broker_cpus.len())?;
        }
        let measured = self.measure(case, server, &mut kafka, &generator_cpus)?;
        if has_more_threads {
            self.launcher.set_kafka_threads(&kafka, 1)?;
        }
        self.put_away(&kafka)?;
        self.warm_kafka = Some(kafka);
        Ok(measured)
    }

    /// The broker's and the generator's.
    fn cpus(&self, placement: Placement) -> (Vec<usize>, Vec<usize>) {
        let Cpus { disk, other } = self.machine.cpus;
        match placement {
            Placement::Latency if self.machine.latency_shares_a_cpu => (vec![disk], vec![disk]),
            Placement::Latency | Placement::Apart => (vec![disk], vec![other]),
            Placement::Neighbour => (vec![other], vec![other]),
            Placement::Shared => (vec![disk, other], vec![disk, other]),
        }
    }

    /// On one CPU, the JVM's compiler would compete with the load, and take minutes.
    fn warm_up_kafka(&self) -> Result<Broker> {
        println!("Warming Kafka up for {} s", KAFKA_WARM_UP_TIME.as_secs());
        let (both, _) = self.cpus(Placement::Shared);
        pin_this_thread(&both)?;
        let kafka = self.launcher.start(Program::WarmKafka, &both)?;
        let start = Instant::now();
        let steps = KAFKA_WARM_UP.iter().cycle();
        for (case, settings) in steps.take_while(|_| start.elapsed() < KAFKA_WARM_UP_TIME) {
            let workload = load::workload(case, Server::Kafka, settings)?;
            load::generate(&workload, &kafka, &both[..1], |_| Ok(()))?;
            interrupt::check()?;
        }
        self.put_away(&kafka)?;
        Ok(kafka)
    }

    fn put_away(&self, kafka: &Broker) -> Result<()> {
        kafka.wait_for_kafka_to_delete()?;
        kafka.freeze()?;
        self.launcher.sync()
    }

    fn measure(
        &self,
        case: &Case,
        server: Server,
        broker: &mut Broker,
        cpus: &[usize],
    ) -> Result<Measured> {
        let _stranger = (case.placement == Placement::Neighbour)
            .then(|| Spinner::start(self.machine.cpus.disk));
        let values = match case.kind {
            Kind::Footprint => footprint(broker, cpus[0])?,
            Kind::Restart => restart(case, server, broker, cpus)?,
            _ => return load::measure(case, server, broker, cpus),
        };
        Ok(Measured { values, warnings: Vec::new() })
    }
}

fn footprint(broker: &Broker, cpu: usize) -> Result<Values> {
    let acknowledged = admin::run(broker.address, cpu, async |admin| {
        admin.create(TOPIC, 1).await?;
        admin.ends(TOPIC).await?;
        admin.produce_one(TOPIC).await.map(|_| Instant::now())
    })?;
    thread::sleep(SETTLING_TIME);
    let meter = Meter::new(broker)?;
    let before = meter.read()?;
    thread::sleep(IDLE_TIME);
    let after = meter.read()?;
    let busy_share =
        (after.broker_cpu - before.broker_cpu).div_duration_f64(after.time - before.time);
    Ok(Values::from([
        (Metric::FirstAckMs, ms(acknowledged - broker.started)),
        (Metric::IdleCpuPercent, 100.0 * busy_share),
        (Metric::ResidentMib, usage::memory(broker)?.resident_mib),
    ]))
}

fn restart(case: &Case, server: Server, broker: &mut Broker, cpus: &[usize]) -> Result<Values> {
    let workload = load::workload(case, server, &[("topic", TOPIC)])?;
    let partitions = workload.partitions;
    // The generator keeps a topic that it did not create.
    admin::run(broker.address, cpus[0], async move |admin| admin.create(TOPIC, partitions).await)?;
    let acknowledged_records = load::generate(&workload, broker, cpus, |_| Ok(()))?.records;
    interrupt::check()?;
    broker.sync()?;
    broker.restart()?;
    let (ends, acknowledged) = admin::run(broker.address, cpus[0], async |admin| {
        let ends = admin.ends(TOPIC).await?;
        admin.produce_one(TOPIC).await.map(|_| (ends, Instant::now()))
    })?;
    let stored_records: i64 = ends.iter().map(|end| end.0).sum();
    ensure!(
        stored_records as u64 == acknowledged_records,
        "{acknowledged_records} records were acknowledged, and {stored_records} are there after the restart"
    );
    Ok(Values::from([(Metric::RestartMs, ms(acknowledged - broker.started))]))
}

fn ms(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}
