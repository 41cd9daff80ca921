//! Evaluates Jinja within bounds of time, memory and stack.
//!
//! minijinja's fuel pays for making a value, but lists share their items: thirty times `a = [a, a]` is cheap, and
//! printing or comparing the result never ends. So each value is also weighed, with all that it holds.

use std::collections::BTreeMap;

use minijinja::{
    AutoEscape, Environment, Error, ErrorKind, State, Value,
    machinery::{self, Instruction, Instructions, Token},
    value::ValueKind,
};

/// One unit pays for an instruction, an item, or 64 bytes.
const FUEL: u64 = 200_000;
/// Fuel does not cover compiling, which recurses once for each operator of a chain.
const MAX_TOKENS: usize = 10_000;
/// Enough for the longest chain. Only what is used becomes resident.
const STACK_BYTES: usize = 128 << 20;
const WEIGH: &str = "$weigh";

pub fn evaluate(mut jinja: Environment, source: &str, context: Value) -> Result<String, Error> {
    jinja.set_fuel(Some(FUEL));
    jinja.add_filter(WEIGH, weigh);
    let evaluate = || {
        let tokens = machinery::tokenize(source, false, jinja.syntax().clone()).map_while(Result::ok);
        if tokens.filter(|(token, _)| !matches!(token, Token::TemplateData(_))).nth(MAX_TOKENS).is_some() {
            return Err(ErrorKind::OutOfFuel.into());
        }
        let template = jinja.template_from_str(source)?;
        let program = weighing(&machinery::get_compiled_template(&template).instructions);
        let (mut text, blocks) = (String::new(), BTreeMap::new());
        let output = &mut machinery::make_string_output(&mut text);
        machinery::eval(&jinja, &program, context, &blocks, output, AutoEscape::None)?;
        Ok(text)
    };
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, evaluate);
        thread.ok().and_then(|thread| thread.join().ok()).ok_or(ErrorKind::InvalidOperation)?
    })
}

/// The same program, which weighs each value that it makes or takes from a variable.
fn weighing<'a>(program: &Instructions<'a>) -> Instructions<'a> {
    use Instruction::*;
    let is_weighed = |instruction: &Instruction| {
        matches!(instruction, Lookup(_) | Add | Mul | BuildList(_) | BuildTuple(_) | BuildMap(_))
            || matches!(instruction, ApplyFilter(..) | CallFunction(..) | CallMethod(..) | CallObject(_))
    };
    let all = || (0..).map_while(|at| Some((at, program.get(at)?)));
    let insertions: Vec<u32> = all().filter(|(_, step)| is_weighed(step)).map(|(at, _)| at).collect();
    let mut weighing = Instructions::new(program.name(), program.source());
    for (at, instruction) in all() {
        let line = program.get_line(at).and_then(|line| line.try_into().ok()).unwrap_or(1);
        let mut moved = instruction.clone();
        if let Iterate(to)
        | Jump(to)
        | JumpIfFalse(to)
        | JumpIfFalseOrPop(to)
        | JumpIfTrueOrPop(to)
        | BuildMacro(_, to, _) = &mut moved
        {
            *to += insertions.partition_point(|after| after < to) as u32;
        }
        weighing.add_with_line(moved, line);
        if is_weighed(instruction) {
            // The last field opts out of the cache of filters, whose slots are taken.
            weighing.add_with_line(ApplyFilter(WEIGH, Some(1), u8::MAX), line);
        }
    }
    weighing
}

fn weigh(state: &mut State, value: Value) -> Result<Value, Error> {
    let mut unvisited = vec![value.clone()];
    while let Some(holder) = unvisited.pop() {
        if holder.as_object().is_none() {
            continue;
        }
        let is_map = holder.kind() == ValueKind::Map;
        for item in holder.try_iter().into_iter().flatten() {
            // The engine would print it as nothing.
            if item.is_undefined() {
                return Err(ErrorKind::UndefinedError.into());
            }
            for part in is_map.then(|| holder.get_item(&item)).transpose()?.into_iter().chain([item]) {
                state.consume_fuel(1 + part.as_str().map_or(0, str::len) as u64 / 64)?;
                unvisited.push(part);
            }
        }
    }
    Ok(value)
}
