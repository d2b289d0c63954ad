package edit

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"math"
	"reflect"
	"strconv"
	"time"
)

// setScalar reports whether the value fits.
func setScalar(n *node, target reflect.Value) bool {
	switch target.Interface().(type) {
	case time.Duration:
		// A number is in nanoseconds.
		if n.shape == aString {
			duration, err := time.ParseDuration(n.text)
			target.SetInt(int64(duration))
			return err == nil
		}
	case time.Time:
		return target.Addr().Interface().(*time.Time).UnmarshalText([]byte(n.text)) == nil
	case []byte:
		decoded, err := base64.StdEncoding.DecodeString(n.text)
		target.SetBytes(decoded)
		return err == nil
	}
	switch target.Kind() {
	case reflect.String:
		target.SetString(asString(n))
		return true
	case reflect.Bool:
		flag, err := strconv.ParseBool(cmp.Or(n.text, "false"))
		target.SetBool(flag)
		return err == nil
	default:
		return setNumber(n, target)
	}
}

// asString gives a boolean as Consul does.
func asString(n *node) string {
	if n.shape == aBoolean {
		return map[string]string{"true": "1", "false": "0"}[n.text]
	}
	return n.text
}

// setNumber drops the fraction that a whole number cannot hold, as Consul does.
func setNumber(n *node, target reflect.Value) bool {
	number, err := strconv.ParseFloat(cmp.Or(n.text, "0"), 64)
	switch {
	case err != nil || !(math.Abs(number) < math.MaxInt64):
		return false
	case target.CanFloat():
		target.SetFloat(number)
	case target.CanInt() && !target.OverflowInt(int64(number)):
		target.SetInt(int64(number))
	case target.CanUint() && number >= 0 && !target.OverflowUint(uint64(number)):
		target.SetUint(uint64(number))
	default:
		return false
	}
	return true
}

func expected(target reflect.Value) string {
	switch target.Interface().(type) {
	case time.Duration:
		return `a duration, such as "5s"`
	case time.Time:
		return "a time, as in RFC 3339"
	case []byte:
		return "a string in base64"
	}
	switch {
	case target.Kind() == reflect.String:
		return "a string"
	case target.Kind() == reflect.Bool:
		return "true or false"
	case target.CanFloat():
		return "a number"
	case target.CanInt():
		return "a whole number"
	case target.CanUint():
		return fmt.Sprintf("a whole number from 0 to %d", ^uint64(0)>>(64-target.Type().Bits()))
	}
	return "one block"
}
