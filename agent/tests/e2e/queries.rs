//! The example queries in docs/reference/queries.md.

use anyhow::Result;
use serde_json::json;

use crate::prometheus::promtool;
use crate::rig::{Rig, run};

/// Each block holds one query.
fn documented_queries() -> Result<Vec<String>> {
    let page = std::fs::read_to_string(sim::repository().join("docs/reference/queries.md"))?;
    let blocks = page.split("```").filter_map(|block| block.strip_prefix("promql"));
    let queries: Vec<_> = blocks.map(str::to_owned).collect();
    assert!(queries.len() > 10, "{queries:?}");
    Ok(queries)
}

#[test]
fn the_example_queries_name_only_metrics_that_exist() -> Result<()> {
    for query in documented_queries()? {
        let unknown = sim::reference::unknown_metrics(&query);
        assert!(unknown.is_empty(), "there is no {unknown:?} for {query}");
    }
    Ok(())
}

#[test]
#[ignore = "needs Prometheus"]
fn promtool_accepts_the_example_queries() -> Result<()> {
    let rule = |(number, query)| json!({ "record": format!("example:{number}"), "expr": query });
    let rules: Vec<_> = documented_queries()?.into_iter().enumerate().map(rule).collect();
    let file = json!({ "groups": [{ "name": "examples", "rules": rules }] });
    let rig = Rig::new()?;
    run(promtool().args(["check", "rules"]).arg(rig.write("rules.yml", &file.to_string())?))
        .map(drop)
}
