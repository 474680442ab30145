//! The simulated filesystem's names. Each directory's entries are flushed on their own.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rand::RngExt;
use rand::rngs::SmallRng;

use super::contents::Contents;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Inode {
    File(usize),
    Directory(usize),
}

/// Entries that are set or removed together, or not at all.
type Edit = Vec<(String, Option<Inode>)>;
type Entries = BTreeMap<String, Inode>;

#[derive(Clone, Default)]
struct Directory {
    visible: Entries,
    durable: Entries,
    unflushed: Vec<(u64, Edit)>,
}

fn apply(entries: &mut Entries, edit: Edit) {
    for (name, inode) in edit {
        match inode {
            Some(inode) => entries.insert(name, inode),
            None => entries.remove(&name),
        };
    }
}

#[derive(Clone)]
pub struct Tree {
    /// Shared between the copies of a disk until one changes it.
    files: Vec<Arc<Contents>>,
    /// The first is `/`.
    directories: Vec<Directory>,
    /// Counts the operations, to tell what came before a flush.
    pub moment: u64,
}

impl Tree {
    pub fn new() -> Self {
        Self { files: Vec::new(), directories: vec![Directory::default()], moment: 0 }
    }

    pub fn file(&self, file: usize) -> &Contents {
        &self.files[file]
    }

    pub fn file_mut(&mut self, file: usize) -> &mut Contents {
        Arc::make_mut(&mut self.files[file])
    }

    pub fn find(&self, path: &Path) -> io::Result<Inode> {
        let Some(parent) = path.parent() else { return Ok(Inode::Directory(0)) };
        let entries = &self.directories[self.find_directory(parent)?].visible;
        entries.get(&name_of(path)).copied().ok_or(ErrorKind::NotFound.into())
    }

    pub fn find_file(&self, path: &Path) -> io::Result<usize> {
        match self.find(path)? {
            Inode::File(file) => Ok(file),
            Inode::Directory(_) => Err(ErrorKind::IsADirectory.into()),
        }
    }

    fn find_directory(&self, path: &Path) -> io::Result<usize> {
        match self.find(path)? {
            Inode::Directory(directory) => Ok(directory),
            Inode::File(_) => Err(ErrorKind::NotADirectory.into()),
        }
    }

    pub fn list(&self, path: &Path) -> io::Result<Entries> {
        Ok(self.directories[self.find_directory(path)?].visible.clone())
    }

    /// Every file under `path`.
    pub fn walk(&self, path: &Path) -> BTreeMap<PathBuf, usize> {
        let below = |(name, inode)| match inode {
            Inode::File(file) => [(path.join(name), file)].into(),
            Inode::Directory(_) => self.walk(&path.join(name)),
        };
        self.list(path).unwrap().into_iter().flat_map(below).collect()
    }

    /// An open file keeps its space even without a name.
    pub fn used_bytes(&self, open: impl Iterator<Item = usize>) -> usize {
        let files: BTreeSet<_> = self.walk(Path::new("/")).into_values().chain(open).collect();
        files.into_iter().map(|file| self.files[file].visible.allocated_bytes()).sum()
    }

    fn edit_beside(&mut self, path: &Path, edit: Edit) -> io::Result<()> {
        let parent = self.find_directory(path.parent().unwrap())?;
        let parent = &mut self.directories[parent];
        apply(&mut parent.visible, edit.clone());
        parent.unflushed.push((self.moment, edit));
        Ok(())
    }

    fn link(&mut self, path: &Path, inode: Inode) -> io::Result<()> {
        if self.find(path).is_ok() {
            return Err(ErrorKind::AlreadyExists.into());
        }
        self.edit_beside(path, vec![(name_of(path), Some(inode))])
    }

    pub fn create_file(&mut self, path: &Path) -> io::Result<usize> {
        self.link(path, Inode::File(self.files.len()))?;
        self.files.push(Arc::default());
        Ok(self.files.len() - 1)
    }

    pub fn create_directory(&mut self, path: &Path) -> io::Result<()> {
        self.link(path, Inode::Directory(self.directories.len()))?;
        self.directories.push(Directory::default());
        Ok(())
    }

    pub fn rename(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        assert_eq!(from.parent(), to.parent(), "a rename would need two directories flushed");
        let inode = self.find(from)?;
        if self.list(to).is_ok_and(|entries| !entries.is_empty()) {
            return Err(ErrorKind::DirectoryNotEmpty.into());
        }
        self.edit_beside(from, vec![(name_of(from), None), (name_of(to), Some(inode))])
    }

    pub fn remove(&mut self, path: &Path) -> io::Result<()> {
        if let Inode::Directory(_) = self.find(path)? {
            self.list(path)?.keys().try_for_each(|name| self.remove(&path.join(name)))?;
        }
        self.edit_beside(path, vec![(name_of(path), None)])
    }

    pub fn flush_directory(&mut self, path: &Path, began: u64) -> io::Result<()> {
        let directory = self.find_directory(path)?;
        let Directory { durable, unflushed, .. } = &mut self.directories[directory];
        for (_, edit) in unflushed.extract_if(.., |(moment, _)| *moment <= began) {
            apply(durable, edit);
        }
        Ok(())
    }

    pub fn cut_power(&mut self, rng: &mut SmallRng) {
        // Apart, because a name that outlives its data is the dangerous case.
        let [data_share, name_share] = [(); 2].map(|()| [0.0, 0.5, 0.9][rng.random_range(0..3)]);
        for file in self.files.iter_mut().filter(|file| !file.is_flushed()) {
            Arc::make_mut(file).cut_power(data_share, rng);
        }
        for Directory { visible, durable, unflushed } in &mut self.directories {
            for (_, edit) in unflushed.drain(..).filter(|_| rng.random_bool(name_share)) {
                apply(durable, edit);
            }
            visible.clone_from(durable);
        }
    }
}

fn name_of(path: &Path) -> String {
    path.file_name().unwrap().to_str().unwrap().to_owned()
}
