package edit

import (
	"math"
	"strconv"
)

// opaque returns a part of a free-form map as the mirror would read it from Consul, which stores a list of one as that
// one item.
func opaque(n *node) any {
	switch n.shape {
	case aString:
		return n.text
	case aBoolean:
		return n.text == "true"
	case aNumber:
		number, _ := strconv.ParseFloat(n.text, 64)
		return max(-math.MaxFloat64, min(number, math.MaxFloat64))
	case aBlock:
		return opaqueBlock(n)
	case aList:
		if len(n.items) == 1 {
			return opaque(n.items[0])
		}
		items := make([]any, len(n.items))
		for i, item := range n.items {
			items[i] = opaque(item)
		}
		return items
	default:
		return nil
	}
}

// opaqueBlock makes a list of the blocks that share a key.
func opaqueBlock(block *node) map[string]any {
	byKey := map[string]*node{}
	for _, m := range block.members {
		if byKey[m.key] == nil || m.value.shape != aBlock {
			byKey[m.key] = &node{shape: aList}
		}
		byKey[m.key].items = append(byKey[m.key].items, m.value)
	}
	values := make(map[string]any, len(byKey))
	for key, list := range byKey {
		values[key] = opaque(list)
	}
	return values
}
