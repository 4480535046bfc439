fn main() {
    let x: i32 = "a";
    let y = nope;
    let z = 1;
}
