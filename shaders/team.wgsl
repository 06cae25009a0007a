// The sum of one `Summand` from each invocation of a workgroup of `team`, in a fixed order.
// Every invocation must call it, and every one gets the total.

const TEAM = {{ team }}u;

var<workgroup> summands: array<Summand, TEAM>;

fn team_sum(lane: u32, value: Summand) -> Summand {
    workgroupBarrier();
    summands[lane] = value;
    workgroupBarrier();
#if team > 16
    if lane < 16u {
        var part = value;
#for offset in range(16, team, 16)
        if lane + {{ offset }}u < TEAM { part += summands[lane + {{ offset }}u]; }
#endfor
        summands[lane] = part;
    }
    workgroupBarrier();
#endif
    var total = summands[0];
#for other in range(1, [team, 16] | min)
    total += summands[{{ other }}];
#endfor
    return total;
}
