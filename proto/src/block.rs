//! Named blocks of lines in a file that others write too.

use std::ops::Range;

const BEGIN: &str = "# BEGIN refit ";
const END: &str = "# END refit ";

/// A block whose lines cannot be told from the rest of the file.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "the markers of the block {0} are damaged; leave one line `{BEGIN}{0}`, and after it one \
     line `{END}{0}`, or remove the block"
)]
pub struct Damaged(String);

/// Whether the line begins a block, and the block's name. An editor may have added spaces or a CR.
fn marker(line: &[u8]) -> Option<(bool, &[u8])> {
    let line = line.trim_ascii();
    let begin = line.strip_prefix(BEGIN.as_bytes()).map(|name| (true, name));
    begin.or_else(|| Some((false, line.strip_prefix(END.as_bytes())?)))
}

/// Whether the text has a line that would be read as a marker.
pub fn has_marker(text: &[u8]) -> bool {
    lines(text).any(|(_, line)| marker(line).is_some())
}

/// Each line with its offset.
pub fn lines(file: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    let lines = file.split_inclusive(|byte| *byte == b'\n');
    lines.scan(0, |at, line| {
        *at += line.len();
        Some((*at - line.len(), line))
    })
}

/// Where the block is: with its markers, and without them.
fn locate(file: &[u8], name: &str) -> Result<Option<[Range<usize>; 2]>, Damaged> {
    let own = lines(file).filter_map(|(at, line)| {
        let (begins, _) = marker(line).filter(|(_, found)| *found == name.as_bytes())?;
        Some((begins, at..at + line.len()))
    });
    match &*own.collect::<Vec<_>>() {
        [] => Ok(None),
        [(true, begin), (false, end)] if !has_marker(&file[begin.end..end.start]) => {
            Ok(Some([begin.start..end.end, begin.end..end.start]))
        }
        _ => Err(Damaged(name.to_owned())),
    }
}

/// The lines between the block's markers, if the file has it.
pub fn read<'a>(file: &'a [u8], name: &str) -> Result<Option<&'a [u8]>, Damaged> {
    Ok(locate(file, name)?.map(|[_, inner]| &file[inner]))
}

/// The file with these lines in the block, or with `None` without the block. A new one goes last.
pub fn write(file: &[u8], name: &str, text: Option<&[u8]>) -> Result<Vec<u8>, Damaged> {
    let (begin, end) = (format!("{BEGIN}{name}\n"), format!("{END}{name}\n"));
    Ok(match (locate(file, name)?, text) {
        (None, None) => file.to_vec(),
        (Some([whole, _]), None) => [&file[..whole.start], &file[whole.end..]].concat(),
        (Some([_, inner]), Some(text)) => [&file[..inner.start], text, &file[inner.end..]].concat(),
        (None, Some(text)) => {
            let mut whole = file.to_vec();
            whole.extend(lacks_last_line_break(file).then_some(b'\n'));
            [&whole[..], begin.as_bytes(), text, end.as_bytes()].concat()
        }
    })
}

/// Whether the file ends with this block.
pub fn is_last(file: &[u8], name: &str) -> bool {
    matches!(locate(file, name), Ok(Some([whole, _])) if whole.end == file.len())
}

/// The text, with a line break at its end unless it is empty.
pub fn whole_lines(mut text: String) -> String {
    text.extend(lacks_last_line_break(text.as_bytes()).then_some('\n'));
    text
}

pub fn lacks_last_line_break(file: &[u8]) -> bool {
    file.last().is_some_and(|last| *last != b'\n')
}

#[cfg(test)]
mod tests {
    use super::*;

    fn written(file: &str, text: Option<&str>) -> Result<String, Damaged> {
        let bytes = write(file.as_bytes(), "a", text.map(str::as_bytes))?;
        Ok(String::from_utf8(bytes).unwrap())
    }

    #[test]
    fn only_the_lines_of_the_block_change() {
        let added = written("own", Some("1\n")).unwrap();
        assert_eq!(added, "own\n# BEGIN refit a\n1\n# END refit a\n");
        let others = "# BEGIN refit ab\n# END refit ab\n";
        let edited = format!("x\r\n# BEGIN refit a\r\n1\r\n# END refit a \r\n{others}");
        assert_eq!(
            written(&edited, Some("2\n")).unwrap(),
            edited.replace("1\r", "2")
        );
        assert_eq!(written(&edited, None).unwrap(), format!("x\r\n{others}"));
    }

    #[test]
    fn damaged_markers_are_refused() {
        for markers in ["B", "E", "EB", "BBE", "BEBE", "BxE"] {
            let file = markers
                .replace('B', "# b\n")
                .replace('E', "# END refit a\n")
                .replace("# b", "# BEGIN refit a")
                .replace('x', "# BEGIN refit other\n");
            assert_eq!(written(&file, None), Err(Damaged("a".into())), "{markers}");
        }
    }
}
