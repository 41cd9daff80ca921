//! `bootcmd` and `runcmd`: each is one `/bin/sh` script, without `-e`.

use super::{
    refusal::Refusal,
    yaml::{Node, Value},
};

/// A string is a line of the script. A list is a command whose words the shell leaves alone.
pub fn script(commands: &Node) -> Result<Option<String>, Refusal> {
    let commands = match &*commands.value {
        Value::Null => return Ok(None),
        Value::List(commands) => commands,
        _ => return Err(commands.breaks("bootcmd and runcmd must be lists")),
    };
    let mut script = String::from("#!/bin/sh\n");
    for command in commands {
        match &*command.value {
            Value::Null => continue,
            Value::Text(line) => script += line,
            Value::List(words) => script += &words.iter().map(word).collect::<Result<Vec<_>, _>>()?.join(" "),
            _ => return Err(command.breaks("a command must be a string or a list; put it in quotes")),
        }
        script.push('\n');
    }
    Ok(Some(script))
}

/// What is not text is spelt as Python spells it.
fn word(word: &Node) -> Result<String, Refusal> {
    let text = match &*word.value {
        Value::Text(text) => text.replace('\'', r"'\''"),
        Value::Int(number) => number.to_string(),
        Value::Float(number) => format!("{number:?}"),
        Value::Bool(true) => "True".into(),
        Value::Bool(false) => "False".into(),
        Value::Null => "None".into(),
        _ => return Err(word.breaks("a command's words must be strings; put them in quotes")),
    };
    Ok(format!("'{text}'"))
}
