//! Looks at, and damages, what a broker has stored.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use klamm_wire::batch::{BatchHeader, crc32c};

use super::records;

/// The entries of `directory` whose names `is_wanted` accepts, sorted.
pub fn list(directory: &Path, is_wanted: impl Fn(&str) -> bool) -> Vec<PathBuf> {
    let entries = fs::read_dir(directory).unwrap().map(Result::unwrap);
    let wanted = entries.filter(|entry| is_wanted(&entry.file_name().to_string_lossy()));
    let mut paths: Vec<_> = wanted.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

pub fn segments(partition_directory: &Path) -> Vec<PathBuf> {
    list(partition_directory, |name| name.ends_with(".log"))
}

/// The batches of a closed segment, which must hold nothing else.
pub fn headers_in(segment: &Path) -> Vec<BatchHeader> {
    records::batches(&fs::read(segment).unwrap()).map(|(header, _)| header).collect()
}

pub fn flip_bit(path: &Path, position: usize) {
    let file = File::options().read(true).write(true).open(path).unwrap();
    let mut byte = [0];
    file.read_exact_at(&mut byte, position as u64).unwrap();
    file.write_all_at(&[byte[0] ^ 1], position as u64).unwrap();
    file.sync_all().unwrap();
}

/// Everything under a path. A file has its time of change, its length and its checksum.
#[derive(Debug, PartialEq)]
pub struct Snapshot(BTreeMap<PathBuf, Option<(SystemTime, usize, u32)>>);

impl Snapshot {
    pub fn of(root: &Path) -> Self {
        let mut found = BTreeMap::new();
        let mut unvisited = vec![root.to_owned()];
        while let Some(path) = unvisited.pop() {
            if path.is_dir() {
                unvisited.extend(list(&path, |_| true));
                found.insert(path, None);
            } else if path.exists() {
                let bytes = fs::read(&path).unwrap();
                let modified = path.metadata().unwrap().modified().unwrap();
                found.insert(path, Some((modified, bytes.len(), crc32c(&bytes))));
            }
        }
        Self(found)
    }

    pub fn without(mut self, directory: &Path) -> Self {
        self.0.retain(|path, _| !path.starts_with(directory));
        self
    }
}
