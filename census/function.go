package census

import (
	"maps"
	"slices"
)

// A lockingFunction is an SQL function whose body locks shared rows. A statement
// that calls it is judged as if the body stood in place of the call.
type lockingFunction struct {
	file       string
	parameters []string
	body       []node
	called     bool
}

// schema is what the migrations leave behind.
type schema struct {
	functions map[string]*lockingFunction
	// rest holds each file's other statements.
	rest map[string][]node
}

// readSchema takes the files in order, so that a later definition replaces an earlier one.
func readSchema(files map[string]string) schema {
	s := schema{functions: map[string]*lockingFunction{}, rest: map[string][]node{}}
	for _, file := range slices.Sorted(maps.Keys(files)) {
		for _, q := range split(parseSQL(files[file]), ";") {
			name, fn := q.definedFunction()
			delete(s.functions, name)
			if q.is(0, "drop") && q.is(1, "function") {
				for _, n := range q {
					delete(s.functions, n.word)
				}
			}
			if fn != nil && len(locksIn(fn.body)) > 0 {
				fn.file, s.functions[name] = file, fn
			} else {
				s.rest[file] = append(append(s.rest[file], q...), node{word: ";"})
			}
		}
	}
	return s
}

// definedFunction returns nil for any other statement, and for a trigger's
// function, which runs without a call.
func (q query) definedFunction() (name string, fn *lockingFunction) {
	at := slices.IndexFunc(q, func(n node) bool { return n.word == "function" })
	if !q.is(0, "create") || at < 0 || at+2 >= len(q) || q.is(at+4, "trigger") {
		return "", nil
	}
	fn = &lockingFunction{}
	for _, parameter := range split(q[at+2].group, ",") {
		fn.parameters = append(fn.parameters, parameter.word(0))
	}
	for i, n := range q {
		if n.quoted && q.is(i-1, "as") {
			fn.body = n.group
		}
	}
	return q.word(at + 1), fn
}

// locks returns the locks that text takes, by itself or through functions.
func (s schema) locks(text string) []lock { return locksIn(s.inline(parseSQL(text))) }

// inline goes one call deep. A locking function that calls another is reported apart.
func (s schema) inline(nodes []node) (inlined []node) {
	for i, n := range nodes {
		if fn := s.functions[n.word]; fn != nil && i+1 < len(nodes) {
			fn.called = true
			n = node{group: fn.bind(fn.body, split(nodes[i+1].group, ","))}
		} else if n.group != nil {
			n.group = s.inline(n.group)
		}
		inlined = append(inlined, n)
	}
	return inlined
}

// bind puts each argument that is one word in place of its parameter.
func (fn *lockingFunction) bind(nodes []node, args []query) []node {
	bound := slices.Clone(nodes)
	for i, n := range bound {
		if at := slices.Index(fn.parameters, n.word); at >= 0 && at < len(args) && len(args[at]) == 1 && n.word != "" {
			bound[i] = args[at][0]
		} else if n.group != nil {
			bound[i].group = fn.bind(n.group, args)
		}
	}
	return bound
}
