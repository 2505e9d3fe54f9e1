//! Commands, their flags and the values that their help lists.

use regex_lite::Regex;

use super::{Names, assert_offers};
use crate::program::Folder;

/// `command` is the words after `dripgate`.
fn gather(folder: &Folder, command: &str, names: &mut Names) {
    let help = folder.run(&format!("{command} -h"));
    let name = format!("dripgate {command}").trim().to_owned();

    let flags = Regex::new(r"(?m)^ {2,6}(?:(-\w), )?(--[\w-]+)").unwrap();
    for found in flags.captures_iter(&help) {
        for flag in found.iter().skip(1).flatten() {
            names.insert(format!("{name} {}", flag.as_str()));
        }
    }
    let values = Regex::new(r"\[possible\s+values:([^\]]+)\]").unwrap();
    for found in values.captures_iter(&help) {
        for value in found[1].split(',') {
            names.insert(format!("{name} value {}", value.trim()));
        }
    }
    names.insert(name);

    let Some((_, rest)) = help.split_once("Commands:\n") else { return };
    let list = rest.split("\n\n").next().unwrap();
    for found in Regex::new(r"(?m)^  (\w+)").unwrap().captures_iter(list) {
        if &found[1] != "help" {
            gather(folder, format!("{command} {}", &found[1]).trim(), names);
        }
    }
}

#[test]
fn every_command_and_flag_is_still_offered() {
    let mut names = Names::new();
    gather(&Folder::empty(), "", &mut names);
    assert_offers("commands.txt", &names);
}
