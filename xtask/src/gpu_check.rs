pub fn make(_: &xshell::Shell) -> anyhow::Result<()> {
    Ok(())
}
pub fn check_without_a_gpu(_: &xshell::Shell, _: &[&str]) -> anyhow::Result<()> {
    Ok(())
}
