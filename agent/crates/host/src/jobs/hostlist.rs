//! Expands Slurm's short form for lists of hosts and files, such as `gpu[01-04,7],login`.

const MAX_NAMES: usize = 65_536;

/// Returns `None` if the list is malformed or too long.
pub fn expand(list: &str) -> Option<Vec<String>> {
    let mut is_in_brackets = false;
    let patterns = list.split(|character| {
        is_in_brackets = character == '[' || (is_in_brackets && character != ']');
        character == ',' && !is_in_brackets
    });
    let mut all = Vec::new();
    for mut rest in patterns {
        let mut names = vec![String::new()];
        while let Some((before, after)) = rest.split_once('[') {
            let (ranges, after) = after.split_once(']')?;
            let numbers = numbers(ranges)?;
            if all.len() + names.len() * numbers.len() > MAX_NAMES {
                return None;
            }
            let longer = names.iter().flat_map(|name| {
                numbers.iter().map(move |number| format!("{name}{before}{number}"))
            });
            (names, rest) = (longer.collect(), after);
        }
        all.extend(names.into_iter().map(|name| name + rest));
    }
    Some(all)
}

/// A range's numbers are as wide as its first.
fn numbers(ranges: &str) -> Option<Vec<String>> {
    let mut all = Vec::new();
    for range in ranges.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (width, numbers) = (first.len(), first.parse::<u32>().ok()?..=last.parse().ok()?);
        all.extend(
            numbers.take(MAX_NAMES + 1 - all.len()).map(|number| format!("{number:0width$}")),
        );
    }
    Some(all)
}

#[cfg(test)]
mod tests {
    use super::expand;

    #[test]
    fn ranges_keep_their_width_and_multiply() {
        let names = expand("gpu[09-10,7],login,r[1-2]n[1,3]x").unwrap().join(" ");
        assert_eq!(names, "gpu09 gpu10 gpu7 login r1n1x r1n3x r2n1x r2n3x");
        assert_eq!(["a[1", "a[x]", "a[0-4000000000]"].map(expand), [None, None, None]);
    }
}
