// What depends on the sign of an integer of $WIDTH bits.

fn less_$I(x: $U, y: $U) -> bool { return bitcast<$I>(x) < bitcast<$I>(y); }
fn less_equal_$I(x: $U, y: $U) -> bool { return bitcast<$I>(x) <= bitcast<$I>(y); }
fn shr_$I(x: $U, count: $U) -> $U { return bitcast<$U>(bitcast<$I>(x) >> u32(count)); }
fn quot_$I(x: $U, y: $U) -> $U { return bitcast<$U>(bitcast<$I>(x) / bitcast<$I>(y)); }
fn rem_$I(x: $U, y: $U) -> $U { return x - quot_$I(x, y) * y; }
