//! Runs the real floor under the real generator.

use std::io::{BufRead, BufReader, Read};
use std::process::{Command, Stdio};

use klamm_bench::{Setup, Workload};
use klamm_runtime::host::{allowed_cpus, kill_with_parent};

#[test]
fn the_floor_has_written_every_small_large_and_compressed_record_that_it_acknowledged() {
    let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let cpu = allowed_cpus().unwrap()[0];
    let mut command = Command::new(env!("CARGO_BIN_EXE_klamm-scoreboard"));
    command.args(["floor", "--cpus", &cpu.to_string(), "--directory"]).arg(directory.path());
    let mut floor = kill_with_parent(command.stdout(Stdio::piped())).spawn().unwrap();
    let address = BufReader::new(floor.stdout.take().unwrap()).lines().next().unwrap().unwrap();

    let mut sent_bytes = 0;
    for (record_size, compression) in [("100", "none"), ("200KiB", "none"), ("1KiB", "zstd")] {
        let mut workload =
            Workload { consumers: 0, verify: false, throughput: None, ..Workload::default() };
        for (name, value) in
            [("num-records", "50"), ("record-size", record_size), ("compression", compression)]
        {
            workload.set(name, value).unwrap();
        }
        let results =
            klamm_bench::run(&workload, &Setup::new(vec![address.clone()], vec![cpu]), |_| {})
                .unwrap();
        assert_eq!((results.records, results.errors.len()), (50, 0), "{:?}", results.findings);
        sent_bytes += results.value_bytes;
    }
    floor.kill().unwrap();
    floor.wait().unwrap();

    // The values are random, so few of their bytes are zero.
    let file = std::fs::File::open(directory.path().join("floor-0")).unwrap();
    let start = BufReader::new(file.take(2 * sent_bytes));
    let written_bytes = start.bytes().filter(|byte| *byte.as_ref().unwrap() != 0).count();
    assert!(written_bytes as u64 > sent_bytes / 100 * 99, "{written_bytes} of {sent_bytes}");
}
