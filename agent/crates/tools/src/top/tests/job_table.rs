//! The widths, sums, marks and filter of the table of jobs.

use super::*;
use crate::top::text;

#[test]
fn the_state_is_never_cut() {
    let mut node = troubled_node();
    let widest = json!({ "name": "a-namespace/a-pod-with-a-long-name-0", "user": "tenletters",
        "devices": ["GPU 0", "GPU 2", "GPU 4", "GPU 6"], "error_count": 31_200,
        "state": "waiting", "state_seconds": 7199 });
    node["jobs"][2] = merged(node["jobs"][2].clone(), widest);
    node["jobs"][1]["device_finding"] = mark("gpu_fatal_xid", "critical");
    for states in [
        ["! waiting 119 min", "! WAITED FOR", "! running, GPU finding"],
        ["! waiting 119 min", "! WAITED FOR", "! running"],
    ] {
        for width in [40, 66, 80, 100] {
            let mut top = Top::new(node.clone());
            top.size.0 = width;
            states.iter().for_each(|state| top.expect(&["STATE", state], "filter:"));
            if width >= 66 {
                top.expect(&["0,2,4,6 ! waiting 119 min", "80 GiB", "31.2k"], "filter:");
            }
        }
        node["jobs"][1]["device_finding"] = Value::Null;
    }
}

#[test]
fn columns_are_two_spaces_apart_where_there_is_room() {
    let mut top = Top::new(troubled_node());
    top.size.0 = 120;
    let screen: String = top.buffer().content.iter().map(|cell| cell.symbol()).collect();
    assert!(screen.contains("GPU  FINDING") && screen.contains("user1  0-3  ! stuck"), "{screen}");
}

#[test]
fn launches_can_be_sorted_by_in_80_columns_and_a_partial_sum_is_marked() {
    let (mut top, mut later) = (Top::new(troubled_node()), troubled_node());
    later["timestamp_seconds"] = json!(NOW + 1.0);
    later["processes"][0] = process(10, json!({ "launches": 40, "memory_used_bytes": GIB }));
    later["processes"][1]["launches"] = Value::Null;
    later["processes"][5]["launches"] = json!(500);
    later["jobs"][2]["memory_bytes"] = Value::Null;
    top.update(later);
    top.press("ssssss".chars().map(Char));
    top.expect(&["LAUNCH/s", "chat", "500", "job 77", "≥1 GiB", "≥40", "leak"], "≥500");
}

#[test]
fn memory_is_flat_below_1_mib_a_minute() {
    let texts = [17_000.0, -17_000.0, 17_500.0].map(text::growth_in_a_minute);
    assert_eq!(texts, ["flat", "flat", "+1.00 MiB"]);
}

#[test]
fn a_filter_takes_whole_numbers_and_the_words_of_findings() {
    let mut node = troubled_node();
    for (index, number) in [(0, 10), (3, 15)] {
        node["processes"][index]["rank"] = json!(number);
        node["processes"][index]["devices"] = json!([format!("GPU {number}")]);
    }
    for (filter, shown, hidden) in [
        ("gpu 1", "rank 1 ", "rank 10"),
        ("rank 1", "rank 1 ", "rank 15"),
        ("gpu 15", "rank 15", "rank 10"),
        ("memory growing", "leak", "chat"),
        ("waited", "WAITED FOR", "chat"),
    ] {
        let mut top = Top::new(node.clone());
        top.press([Char('/')].into_iter().chain(filter.chars().map(Char)));
        top.expect(&["STATE", shown, "filter:"], hidden);
    }
}

#[test]
fn a_finding_about_a_gpu_leads_to_the_job_on_it_which_is_not_green() {
    let xid = mark("gpu_fatal_xid", "critical");
    let on_gpu = json!({ "devices": ["GPU 3"], "device_jobs": ["near"] });
    let mut node = overview(json!({
        "findings": [finding(&xid, "it has failed", on_gpu)],
        "jobs": [job("far", &[1], json!({})), job("near", &[2, 3], json!({ "device_finding": xid }))],
        "processes": [process(1, json!({})), process(2, json!({ "devices": ["GPU 3"] })), process(3, json!({}))],
    }));
    node["devices"][3]["worst_finding"] = xid;
    let mut top = Top::new(node);
    top.expect(&["(near) 3 it has failed", "near", "running, GPU finding", "far"], "! running");
    top.press([Enter]);
    top.expect(&["Used by near"], "far");
    top.press([Enter]);
    assert_eq!(
        ["far", "▾ near", "python3 2", "python3 3"].map(|row| top.has_green(row)),
        [true, false, false, true]
    );
}
