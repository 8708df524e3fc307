package census

import (
	"regexp"
	"slices"
	"strings"
)

// A node is a word or a mark, or a group: what stood in brackets or in quotes.
// Quoted text is read as SQL too, since a function body or EXECUTE may run it.
type node struct {
	word   string
	group  []node
	quoted bool
}

var (
	lexeme    = regexp.MustCompile(`(?s)--[^\n]*|/\*.*?\*/|'(?:[^']|'')*'|\$\d+|\$\w*\$|[\w."]+|\S`)
	parameter = regexp.MustCompile(`^\$\d+$`)
)

func parseSQL(text string) []node {
	words := lexeme.FindAllString(strings.ToLower(text), -1)
	return parseGroup(&words, "")
}

func parseGroup(words *[]string, end string) (nodes []node) {
	for len(*words) > 0 {
		word := (*words)[0]
		*words = (*words)[1:]
		switch {
		case word == end:
			return nodes
		case strings.HasPrefix(word, "--") || strings.HasPrefix(word, "/*"):
		case word == "(":
			nodes = append(nodes, node{group: parseGroup(words, ")")})
		case len(word) > 1 && word[0] == '$' && word[len(word)-1] == '$':
			nodes = append(nodes, node{group: parseGroup(words, word), quoted: true})
		case len(word) > 1 && word[0] == '\'':
			nodes = append(nodes, node{group: parseSQL(strings.ReplaceAll(word[1:len(word)-1], "''", "'")), quoted: true})
		default:
			nodes = append(nodes, node{word: strings.TrimPrefix(strings.ReplaceAll(word, `"`, ""), "public.")})
		}
	}
	return nodes
}

// A lock is one clause that locks or writes shared rows.
type lock struct {
	rows   rowSet
	nowait bool
	// cell is the parameter that confines the clause to one cell, if any does.
	cell string
	// indirect means inside a function body, or by way of a foreign key.
	indirect bool
}

// locksIn returns the locks that the statements take, in order.
func locksIn(statements []node) []lock {
	f := lockFinder{confined: map[string]string{}}
	f.visit(statements, "", false)
	return f.locks
}

type lockFinder struct {
	locks []lock
	// confined maps each WITH query that locks one cell to that cell's parameter.
	confined map[string]string
}

// query is the nodes of one SELECT, UPDATE or other command.
type query []node

func (q query) word(i int) string {
	if i < 0 || i >= len(q) {
		return ""
	}
	return q[i].word
}

func (q query) is(i int, words ...string) bool { return slices.Contains(words, q.word(i)) }

func split(nodes []node, mark string) []query {
	parts := []query{nil}
	for _, n := range nodes {
		if n.word == mark {
			parts = append(parts, nil)
		} else {
			parts[len(parts)-1] = append(parts[len(parts)-1], n)
		}
	}
	return parts
}

func (f *lockFinder) visit(q query, name string, indirect bool) {
	if commands := split(q, ";"); len(commands) > 1 {
		for _, command := range commands {
			f.visit(command, name, indirect)
		}
		return
	}
	for i, n := range q {
		var l lock
		switch {
		case n.group != nil:
			f.visit(n.group, q.withName(i), indirect || n.quoted)
		case n.word == "for" && q.is(i+1, "update", "share", "no", "key"):
			l = q.lockingClause(i)
		case n.word == "references":
			l = lock{rows: tables[q.word(i+1)], indirect: true}
		default:
			l.rows = q.written(i)
		}
		if l.rows == 0 {
			continue
		}
		l.cell, l.indirect = f.cellOf(q), l.indirect || indirect
		if name != "" && l.cell != "" {
			f.confined[name] = l.cell
		}
		f.locks = append(f.locks, l)
	}
}

// withName returns the name of the group at i if it is a WITH query.
func (q query) withName(i int) string {
	for q.is(i-1, "not", "materialized") {
		i--
	}
	if q.is(i-1, "as") {
		return q.word(i - 2)
	}
	return ""
}

// written returns the shared rows that the command at i writes, or locks whole.
func (q query) written(i int) (rows rowSet) {
	if !q.is(i, "update", "delete", "insert", "merge", "truncate", "lock", "alter") || q.is(i-1, "for", "key") {
		return 0
	}
	for i++; q.is(i, "from", "into", "table", "only"); {
		i++
	}
	for rows = tables[q.word(i)]; q.is(i+1, ","); i += 2 {
		rows |= tables[q.word(i+2)]
	}
	return rows
}

// lockingClause reads the FOR UPDATE or FOR SHARE at i.
func (q query) lockingClause(i int) (l lock) {
	sources := q[:i].sources()
	for i++; q.is(i, "no", "key", "update", "share"); {
		i++
	}
	if !q.is(i, "of") {
		for _, rows := range sources {
			l.rows |= rows
		}
	}
	for ; q.is(i, "of", ","); i += 2 {
		l.rows |= sources[q.word(i+1)]
	}
	l.nowait = q.is(i, "nowait", "skip")
	return l
}

// sources maps the names in a query's FROM list to the shared rows behind them.
func (q query) sources() map[string]rowSet {
	sources, inFrom := map[string]rowSet{}, false
	for i, n := range q {
		inFrom = n.word == "from" || inFrom && n.word != "where"
		if !inFrom || !q.is(i-1, "from", "join", "lateral", "only", ",") {
			continue
		}
		rows := tables[n.word]
		for _, inner := range query(n.group).sources() {
			rows |= inner
		}
		alias := i + 1
		if q.is(alias, "as") {
			alias++
		}
		sources[n.word] |= rows
		sources[q.word(alias)] |= rows
	}
	return sources
}

// cellOf returns the parameter that confines q to one cell: by a condition
// cell_id = $n, as the one row inserted, or through a WITH query so confined.
func (f *lockFinder) cellOf(q query) (cell string) {
	inWhere := false
	for i, n := range q {
		inWhere = inWhere || n.word == "where"
		switch {
		case inWhere && n.word == "or":
			return ""
		case cell != "":
		case inWhere && (n.word == "cell_id" || strings.HasSuffix(n.word, ".cell_id")) && q.is(i+1, "="):
			other := q.word(i + 2)
			cell = f.confined[strings.TrimSuffix(other, ".cell_id")]
			if parameter.MatchString(other) {
				cell = other
			}
		case n.word == "values" && i+1 < len(q) && !q.is(i+2, ","):
			cell = query(q[i+1].group).word(0)
		case n.word == "cell_id" && q.is(i-1, "select") && q.is(i+1, "from"):
			cell = f.confined[q.word(i+2)]
		}
	}
	return cell
}
