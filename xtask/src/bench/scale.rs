pub fn run(_: &super::Bench) -> anyhow::Result<Vec<super::Figure>> {
    Ok(vec![])
}
