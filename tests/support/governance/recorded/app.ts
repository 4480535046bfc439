const a: number = 1;
const b: number = "two";
const c = missing;
