// The instructions with which derivatives go over the logged steps, whose sizes are constants to them.
#if replays

fn logged(control: Control, entry: u32) -> vec4<u32> {
    return journal[control.job % params.logs * (params.round_steps + 1u) + entry];
}

// Takes up the step of this `entry` and then stands at `after`, or if there is none goes to its operand.
fn at_step(before: Control, exists: bool, entry: u32, after: u32) -> Control {
    var control = jumped(before, !exists);
    if exists {
        let taken = logged(control, 1u + entry);
        control.output = taken.x;
        control.tick = taken.y;
        control.variant = taken.w;
        control.entry = after;
        control.taken++;
        control = with_ticks(control, taken.z);
    }
    return control;
}

fn next_step(control: Control) -> Control {
    return at_step(control, control.entry < logged(control, 0u).x, control.entry, control.entry + 1u);
}

fn previous_step(control: Control) -> Control {
    return at_step(control, control.entry > 0u, control.entry - 1u, control.entry - 1u);
}

// Goes to its operand and to the end of the round, unless the trail must be laid again.
fn jump_unless_relaying(before: Control) -> Control {
    let steps = logged(before, 0u).x;
    let skips = params.lays == 0u || steps == 0u;
    var control = jumped(before, skips);
    control.entry = select(0u, steps, skips);
    return control;
}

fn jump_unless_starting(control: Control) -> Control { return jumped(control, control.tick > 0u); }
fn jump_unless_first(control: Control) -> Control { return jumped(control, control.output > 0u); }
#endif
