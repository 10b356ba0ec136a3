//! Makes and uses communicators of the simulated NCCL through a [`Caller`].

use anyhow::{Result, bail};

use crate::caller::Caller;

/// Ranks wait for each other if this variable names the same folder for all of them.
pub const NCCL_FOLDER_VARIABLE: &str = "SIM_NCCL_DIR";

#[derive(Clone, Copy, Debug)]
pub struct SimulatedCommunicator {
    /// The `ncclComm_t`.
    pub handle: u64,
    /// The hash that all its ranks share.
    pub hash: u64,
}

impl Caller {
    /// Calls `ncclCommInitRank` with a unique id that starts with the eight bytes of `id`.
    pub fn create_communicator(
        &mut self,
        id: u64,
        rank: u32,
        size: u32,
    ) -> Result<SimulatedCommunicator> {
        match self.call(1, &format!("simCommInitRank out {size} {id} {rank} out"))?[..] {
            [handle, hash] => Ok(SimulatedCommunicator { handle, hash }),
            _ => bail!("the answer lacks the communicator or its hash"),
        }
    }

    /// Calls `ncclAllReduce` on 1,024 floats, even where its symbol is hidden.
    pub fn all_reduce(&mut self, times: u64, communicator: SimulatedCommunicator) -> Result<()> {
        self.call(times, &format!("simAllReduce {} 1024", communicator.handle)).map(drop)
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;
    use std::process::Command;
    use std::time::Duration;

    use super::*;
    use crate::{Process, files};

    fn ranks<const N: usize>(folder: &Path) -> Result<[(Caller, SimulatedCommunicator); N]> {
        let mut ranks = Vec::new();
        for rank in 0..N as u32 {
            let mut caller =
                Caller::spawn(Command::new(files::caller()).env(NCCL_FOLDER_VARIABLE, folder))?;
            caller.open(&files::libnccl())?;
            caller.call(1, "simBlockLikeTheDriver")?;
            let communicator = caller.create_communicator(7, rank, N as u32)?;
            ranks.push((caller, communicator));
        }
        ranks.try_into().or_else(|_| bail!("a rank is missing"))
    }

    fn assert_waits(caller: &mut Caller) -> Result<()> {
        std::thread::sleep(Duration::from_millis(50));
        assert_eq!(caller.ask("call 1 cuStreamQuery 0")?, "600");
        Ok(())
    }

    fn synchronize(caller: &mut Caller) -> Result<()> {
        caller.call(1, "cuStreamSynchronize 0").map(drop)
    }

    #[test]
    fn a_collective_ends_when_all_ranks_have_issued_it_alike() -> Result<()> {
        let folder = tempfile::tempdir()?;
        let [(mut first, ours), (mut second, theirs)] = ranks(folder.path())?;
        assert_eq!(ours.hash, theirs.hash);
        first.all_reduce(3, ours)?;
        second.all_reduce(2, theirs)?;
        synchronize(&mut second)?;
        assert_waits(&mut first)?;
        second.all_reduce(1, theirs)?;
        synchronize(&mut first)?;

        first.all_reduce(1, ours)?;
        second.call(1, &format!("ncclAllGather 0 0 1024 7 {} 0", theirs.handle))?;
        assert_waits(&mut first)?;
        assert_waits(&mut second)?;
        first.call(1, &format!("ncclCommAbort {}", ours.handle))?;
        synchronize(&mut first)
    }

    #[test]
    fn a_receive_waits_for_its_send_and_a_group_starts_at_once() -> Result<()> {
        let folder = tempfile::tempdir()?;
        let [(mut first, ours), (mut second, theirs)] = ranks(folder.path())?;
        let exchange = |caller: &mut Caller, peer: u32, handle: u64| {
            caller.call(1, "ncclGroupStart")?;
            caller.call(1, &format!("ncclRecv 0 8 7 {peer} {handle} 0"))?;
            caller.call(1, &format!("ncclSend 0 8 7 {peer} {handle} 0"))?;
            caller.call(1, "ncclGroupEnd")
        };
        exchange(&mut first, 1, ours.handle)?;
        assert_waits(&mut first)?;
        exchange(&mut second, 0, theirs.handle)?;
        synchronize(&mut first)?;
        synchronize(&mut second)
    }

    #[test]
    fn a_split_orders_each_colour_by_key() -> Result<()> {
        let folder = tempfile::tempdir()?;
        let mut ranks = ranks::<3>(folder.path())?;
        for ((caller, parent), choice) in ranks.iter_mut().zip(["0 9", "1 0", "0 2"]) {
            caller.tell(&format!("call 1 ncclCommSplit {} {choice} out 0", parent.handle))?;
        }
        let mut parts = Vec::new();
        for (caller, _) in &mut ranks {
            let handle = caller.answer()?.replacen("0 ", "", 1);
            let mut get = |function: &str| caller.get(&format!("{function} {handle} out"));
            parts.push((get("ncclCommUserRank")?, get("ncclCommCount")?, get("simCommHash")?));
        }
        let (even, odd) = (parts[0].2, parts[1].2);
        assert_eq!(parts, [(1, 2, even), (0, 1, odd), (0, 2, even)]);
        assert_ne!(even, odd);
        Ok(())
    }

    #[test]
    #[ignore = "needs Python"]
    fn the_training_job_waits_for_its_stalled_rank_and_then_ends() -> Result<()> {
        let folder = tempfile::tempdir()?;
        let start = |rank: &str| {
            let mut command = Command::new("python3");
            command.arg(files::training_script()).arg(files::libnccl());
            command.args(["--start-seconds=0", "--steps=2", "--stall-rank=1", "--stall-step=1"]);
            command.arg("--stall-seconds=2").env(NCCL_FOLDER_VARIABLE, folder.path());
            Process::spawn(command.env("RANK", rank).env("WORLD_SIZE", "2"))
        };
        let (mut waiting, mut stalled) = (start("0")?, start("1")?);
        std::thread::sleep(Duration::from_millis(1500));
        assert!(waiting.0.try_wait()?.is_none());
        assert!(waiting.wait()?.success() && stalled.wait()?.success());
        Ok(())
    }
}
