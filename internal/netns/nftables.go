package netns

import (
	"cmp"
	"encoding/json"
	"slices"
)

// nftTable names a table. The names of chains are unique only within one.
type nftTable struct{ Family, Table string }

func (t nftTable) named(chain string) string { return t.Family + " " + t.Table + " " + chain }

// nftStatement is a part of a rule. At most one field is set.
type nftStatement struct {
	Match *struct {
		Op   string
		Left struct {
			Meta    struct{ Key string }
			Payload struct{ Field string }
		}
		Right json.RawMessage
	}
	Jump, Goto     struct{ Target string }
	Redirect, DNAT struct{ Port uint16 }
	// Their value is null.
	Return, Accept json.RawMessage
}

// parseNFTables reads the output of nft --json list ruleset.
func parseNFTables(listed []byte) Redirect {
	var ruleset struct {
		NFTables []struct {
			Chain struct {
				nftTable
				Name, Type, Hook string
			}
			Rule struct {
				nftTable
				Chain string
				Expr  []nftStatement
			}
		}
	}
	// Decoding goes on past a value of another shape, such as a port from a map, and leaves that one zero.
	_ = json.Unmarshal(listed, &ruleset)
	all := chains{}
	var entries []string
	for _, item := range ruleset.NFTables {
		if chain := item.Chain; chain.Type == "nat" && chain.Hook == "output" {
			entries = append(entries, chain.named(chain.Name))
		}
		if r := item.Rule; r.Chain != "" {
			name := r.named(r.Chain)
			all[name] = append(all[name], nftRule(r.nftTable, r.Expr))
		}
	}
	return all.redirectFrom(entries...)
}

func nftRule(table nftTable, statements []nftStatement) (r rule) {
	var uids []uint64
	for _, s := range statements {
		switch target := cmp.Or(s.Jump.Target, s.Goto.Target); {
		case s.Match != nil && s.Match.Op == "!=":
			// A negated match leaves nearly everything.
		case s.Match != nil:
			field, values := s.Match.Left.Payload.Field, nftNumbers(s.Match.Right)
			r.narrow = r.narrow || field == "dport" || field == "daddr"
			r.dns = r.dns || field == "dport" && slices.Contains(values, 53)
			if s.Match.Left.Meta.Key == "skuid" {
				uids = values
			}
		case s.Return != nil || s.Accept != nil:
			r.exempt = uids
		case target != "":
			r.jump = table.named(target)
		default:
			r.redirect, r.translate = max(r.redirect, s.Redirect.Port), max(r.translate, s.DNAT.Port)
		}
	}
	return r
}

// nftNumbers reads a number, or a set of them.
func nftNumbers(value json.RawMessage) []uint64 {
	var one uint64
	if json.Unmarshal(value, &one) == nil {
		return []uint64{one}
	}
	var many struct{ Set []uint64 }
	if json.Unmarshal(value, &many) != nil {
		return nil
	}
	return many.Set
}
