//! The `klamm` binary.

mod cli;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    klamm_runtime::host::avoid_huge_pages();
    cli::run()
}
