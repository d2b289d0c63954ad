package translate

import expr "google.golang.org/genproto/googleapis/api/expr/v1alpha1"

// celTree builds the syntax tree of a CEL expression, which is the form that Envoy takes. It numbers the nodes.
type celTree struct{ nodes int64 }

func (c *celTree) node(e *expr.Expr) *expr.Expr {
	c.nodes++
	e.Id = c.nodes
	return e
}

func (c *celTree) text(value string) *expr.Expr {
	constant := &expr.Constant{ConstantKind: &expr.Constant_StringValue{StringValue: value}}
	return c.node(&expr.Expr{ExprKind: &expr.Expr_ConstExpr{ConstExpr: constant}})
}

func (c *celTree) truth(value bool) *expr.Expr {
	constant := &expr.Constant{ConstantKind: &expr.Constant_BoolValue{BoolValue: value}}
	return c.node(&expr.Expr{ExprKind: &expr.Expr_ConstExpr{ConstExpr: constant}})
}

// path is variable.field.field.
func (c *celTree) path(variable string, fields ...string) *expr.Expr {
	e := c.node(&expr.Expr{ExprKind: &expr.Expr_IdentExpr{IdentExpr: &expr.Expr_Ident{Name: variable}}})
	for _, field := range fields {
		e = c.node(&expr.Expr{ExprKind: &expr.Expr_SelectExpr{SelectExpr: &expr.Expr_Select{Operand: e, Field: field}}})
	}
	return e
}

func (c *celTree) method(receiver *expr.Expr, function string, args ...*expr.Expr) *expr.Expr {
	call := &expr.Expr_Call{Target: receiver, Function: function, Args: args}
	return c.node(&expr.Expr{ExprKind: &expr.Expr_CallExpr{CallExpr: call}})
}

func (c *celTree) call(function string, args ...*expr.Expr) *expr.Expr {
	return c.method(nil, function, args...)
}
