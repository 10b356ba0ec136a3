//! Finds a process's rank in the variables that torchrun, srun or mpirun has given it.

use sha2::{Digest as _, Sha256};
use warpwatch_model::ranks::LauncherVariables;

/// Each launcher's variable for the rank, with the one for the number of ranks. The first that holds
/// a number decides. torchrun and mpirun come first, because inside a Slurm job their ranks inherit
/// one `SLURM_PROCID` for each node.
const RANK_VARIABLES: [(&str, Option<&str>); 5] = [
    ("RANK", Some("WORLD_SIZE")),
    ("OMPI_COMM_WORLD_RANK", Some("OMPI_COMM_WORLD_SIZE")),
    ("SLURM_PROCID", Some("SLURM_NTASKS")),
    ("PMIX_RANK", None),
    ("PMI_RANK", Some("PMI_SIZE")),
];
/// The first group whose variables are all set names the run.
const RUN_VARIABLES: [&[&str]; 4] = [
    &["MASTER_ADDR", "MASTER_PORT"],
    &["SLURM_JOB_ID", "SLURM_STEP_ID"],
    &["SLURM_JOB_ID"],
    &["PMIX_NAMESPACE"],
];
const DIGEST_BYTES: usize = 8;

pub fn launcher_variables<'a>(variable: impl Fn(&str) -> Option<&'a [u8]>) -> LauncherVariables {
    let number = |name: &str| str::from_utf8(variable(name)?).ok()?.parse::<u32>().ok();
    let found = RANK_VARIABLES.iter().find_map(|(rank, size)| Some((number(rank)?, *size)));
    LauncherVariables {
        rank: found.map(|(rank, _)| rank),
        world_size: found.and_then(|(rank, size)| number(size?).filter(|size| rank < *size)),
        run: RUN_VARIABLES.iter().find_map(|names| digest(names, &variable)),
    }
}

/// The values say where a job can be reached, so only their digest leaves this file.
fn digest<'a>(names: &[&str], variable: impl Fn(&str) -> Option<&'a [u8]>) -> Option<String> {
    let mut hasher = Sha256::new();
    for name in names {
        let value = variable(name).filter(|value| !value.is_empty())?;
        for part in [name.as_bytes(), b"=", value, b"\0"] {
            hasher.update(part);
        }
    }
    Some(hasher.finalize()[..DIGEST_BYTES].iter().map(|byte| format!("{byte:02x}")).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(environment: &str) -> LauncherVariables {
        launcher_variables(|name| {
            let mut entries = environment.split(' ').filter_map(|entry| entry.split_once('='));
            entries.find(|(key, _)| *key == name).map(|(_, value)| value.as_bytes())
        })
    }

    #[test]
    fn the_first_launcher_with_a_rank_gives_the_size_too() {
        for (environment, rank, size) in [
            ("SLURM_PROCID=1 SLURM_NTASKS=2 RANK=9 WORLD_SIZE=16", Some(9), Some(16)),
            ("RANK=9 SLURM_PROCID=1 SLURM_NTASKS=32", Some(9), None),
            ("RANK=-1 WORLD_SIZE=16 SLURM_PROCID=1 SLURM_NTASKS=2", Some(1), Some(2)),
            ("PMIX_RANK=5 OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_SIZE=4", Some(3), Some(4)),
            ("SLURM_PROCID=0 OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_SIZE=4", Some(3), Some(4)),
            ("PMIX_RANK=5", Some(5), None),
            ("PMI_RANK=0 PMI_SIZE=2", Some(0), Some(2)),
            ("RANK=4 WORLD_SIZE=4", Some(4), None),
            ("LOCAL_RANK=1 WORLD_SIZE=4", None, None),
        ] {
            let found = read(environment);
            assert_eq!((found.rank, found.world_size), (rank, size), "{environment}");
        }
    }

    #[test]
    fn a_run_is_a_digest_that_its_ranks_share_and_no_other_run_has() {
        let run = |environment| read(environment).run;
        assert_eq!(
            run("RANK=0 MASTER_ADDR=node-1 MASTER_PORT=29500 SLURM_JOB_ID=7"),
            run("RANK=1 MASTER_PORT=29500 MASTER_ADDR=node-1")
        );
        let mut runs = [
            "MASTER_ADDR=node-1 MASTER_PORT=29500",
            "MASTER_ADDR=node-12 MASTER_PORT=9500",
            "MASTER_ADDR=node-1 SLURM_JOB_ID=7 SLURM_STEP_ID=0",
            "SLURM_JOB_ID=7 SLURM_STEP_ID=1",
            "SLURM_JOB_ID=7",
            "PMIX_NAMESPACE=7",
        ]
        .map(|environment| run(environment).unwrap());
        runs.sort();
        assert!(runs.is_sorted_by(|a, b| a < b), "{runs:?}");
        assert!(runs.iter().all(|run| run.len() == 16 && u64::from_str_radix(run, 16).is_ok()));
        assert_eq!(run("RANK=0 MASTER_ADDR=node-1 MASTER_PORT="), None);
    }
}
