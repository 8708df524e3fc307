package pg

// Apply lets tests run migrations that the program does not ship.
var Apply = apply
