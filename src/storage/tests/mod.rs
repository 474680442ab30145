//! The whole of storage on a simulated disk. `KLAMM_SEEDS=500` tries more seeds, and
//! `KLAMM_SEED=7` repeats one.

mod audit;
mod costs;
mod crashes;
mod damage;
mod disk;
mod faults;
mod full_disk;
mod model;
mod node;
mod simulation;
mod workload;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

fn for_each_seed(default_count: u64, test: impl Fn(u64)) {
    struct Report(u64);
    impl Drop for Report {
        fn drop(&mut self) {
            if std::thread::panicking() {
                eprintln!("repeat this failure with KLAMM_SEED={}", self.0);
            }
        }
    }
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let all = 0..number("KLAMM_SEEDS").unwrap_or(default_count);
    for seed in number("KLAMM_SEED").map_or(all, |seed| seed..seed + 1) {
        let _report = Report(seed);
        test(seed);
    }
}
