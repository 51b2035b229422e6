package egress

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/sealbox-dev/sealbox/internal/channel"
	"github.com/sealbox-dev/sealbox/internal/testkit"
)

func rules(text string) Rules { return testkit.Must(ParseRules(strings.Fields(text))) }

func TestRulesAreStrict(t *testing.T) {
	for text, want := range map[string]string{"API.Example.com.": "api.example.com", "*.a.test": "*.a.test", "db:5432": "db:5432", "@npm": "@npm"} {
		if rule, err := ParseRule(text); err != nil || rule.String() != want {
			t.Errorf("%q: got %v, %v", text, rule, err)
		}
	}
	for _, text := range []string{
		"", "*", "*.", ".", "*a.test", "a.*.test", "*.*.test", "*.a.test:443", "a..test", "a.test..", " a.test", "a.test\n", "a.test:", "a.test:0", "a.test:65536",
		"a.test:+80", "https://a.test", "a.test/x", "u@a.test", "10.0.0.1", "0x7f000001", "2130706433", "[::1]", "10.0.0.0/8", "localhost", "a.localhost:80",
		"b\u00fccher.test", "\u212a.test", "a\x00.test", "@other", "@pypi:80", strings.Repeat("a", 64) + ".test", strings.Repeat("a.", 127) + "a",
	} {
		if rule, err := ParseRule(text); err == nil {
			t.Errorf("%q was taken as %v", text, rule)
		}
	}
}

func TestWithin(t *testing.T) {
	for _, c := range [][3]string{
		{"a.test b.test", "b.test c.test", "b.test"},
		{"*.a.test", "*.b.a.test x.a.test:443 x.a.test:22 a.test xa.test", "*.b.a.test x.a.test:443"},
		{"a.test", "a.test:80 a.test:443", "a.test"},
		{"a.test @pypi @npm", "a.test:443 @npm", "a.test:443 @npm"},
	} {
		if got := strings.Join(rules(c[0]).Within(rules(c[1])).Strings(), " "); got != c[2] {
			t.Errorf("%s within %s: got %q", c[0], c[1], got)
		}
	}
}

func TestAnEmptyListAllowsNothing(t *testing.T) {
	some := rules("a.test *.b.test @pypi")
	if slices.ContainsFunc(some, Rules{}.Covers) || len(some.Within(nil))+len(Rules{}.Within(some)) > 0 {
		t.Error("an empty list allows something")
	}
	if g, err := new(Config).Open("acme", Grant{Secrets: []string{"key"}}); g != nil || err != nil {
		t.Errorf("an empty grant has a gateway: %v", err)
	}
	r := newRig(t, allow("api.test"), nil)
	r.Narrow(nil)
	r.want("a name", r.lookUp("api.test").IsValid(), "false")
}

func TestNoOddNamePassesASuffixCheck(t *testing.T) {
	r := newRig(t, allow("*.wild.test"), nil)
	odd := []string{"evil.test\x00.wild.test", "[::1%x].wild.test", "evil.test#.wild.test", "\u212a.wild.test", "*.wild.test", "a b.wild.test", "evilwild.test", "wild.test", "a.wild.test.evil.test"}
	for _, name := range odd {
		r.want(name+" by DNS", r.lookUp(name).IsValid(), "false")
	}
	for _, name := range append(odd, "a.wild.test..", ".wild.test", "a.wild.test:80@evil.test") {
		r.want(name+" as Host", ask(r.connect("a.wild.test", 80), get(name, "/")), "closed")
		r.want(name+" as SNI", r.secure(r.connect("a.wild.test", 443), strings.ReplaceAll(name, "..", "..x")).Handshake() == nil, "false")
	}
	r.want("dialled", &r.dialled, "")
	for _, c := range r.Take() {
		if c.Allowed || strings.Trim(c.Host, "abcdefghijklmnopqrstuvwxyz0123456789.?*") != "" {
			t.Errorf("recorded as %+v", c)
		}
	}
	// Another spelling is the same name, to the rules and in the receipt.
	r.want("upper case", ask(r.connect("A.WILD.test", 80), get("A.Wild.Test.:80", "/")), "200 /")
	r.want("seen", &r.seen, "GET a.wild.test/")
	r.wantContacts("a.wild.test:80")
}

func TestTheListOfContactsIsBounded(t *testing.T) {
	r := newRig(t, allow("*.wild.test", "api.test"), nil)
	for i := range 1000 {
		r.lookUp(fmt.Sprint("no", i, ".test"))
		r.note(Target{fmt.Sprint("n", i, ".wild.test"), 80}, true, "").Sent++
	}
	r.Answer(query("1.0.0.127.in-addr.arpa", dnsmessage.TypePTR))
	ask(r.connect("api.test", 80), get("api.test", "/"))
	all := r.Take()
	r.want("the count", len(all), fmt.Sprint(maxAllowed+maxRefused+3))
	r.want("the last", all[len(all)-2:], "[{*.wild.test 80 true 872 0 } {api.test 80 true 34 *")
}

func TestTheLargestGrantFitsABox(t *testing.T) {
	var grant Grant
	for i := range MaxRules {
		grant.Allow = append(grant.Allow, fmt.Sprint("h", i, ".test:22"))
	}
	if g := testkit.Must(new(Config).Open("acme", grant)); len(g.Listeners()) > channel.MaxListeners {
		t.Errorf("%d listeners", len(g.Listeners()))
	}
}

// A rule is printed as it was understood, and two lists together allow just what each does.
func FuzzRules(f *testing.F) {
	f.Add("a.test *.b.test c:22 @pypi", "*.test a.test:443 C.:22", "x.b.test:80")
	f.Fuzz(func(t *testing.T, first, second, third string) {
		a, _ := ParseRules(strings.Split(first, " "))
		b, _ := ParseRules(strings.Split(second, " "))
		if again, err := ParseRules(a.Strings()); err != nil || !slices.Equal(a, again) {
			t.Fatalf("%v came back as %v: %v", a, again, err)
		}
		both := a.Within(b)
		probe, _ := ParseRules([]string{third})
		for _, rule := range slices.Concat(probe, a, b, both) {
			if both.Covers(rule) != (a.Covers(rule) && b.Covers(rule)) {
				t.Fatalf("%v within %v is %v, which is wrong about %v", a, b, both, rule)
			}
		}
	})
}

// Only a name below the wildcard has an address, and what is recorded is short and plain.
func FuzzAnswer(f *testing.F) {
	for _, name := range []string{"a.wild.test", "evil.test", "\x00\xff.wild.test"} {
		f.Add(query(name, dnsmessage.TypeA))
	}
	f.Fuzz(func(t *testing.T, datagram []byte) {
		g := testkit.Must(new(Config).Open("acme", allow("*.wild.test")))
		g.Permit(rules("*.test"))
		var reply dnsmessage.Message
		if reply.Unpack(g.Answer(datagram)) == nil && len(reply.Answers) > 0 {
			if rule, err := ParseRule(reply.Questions[0].Name.String()); err != nil || rule.wildcard() || !strings.HasSuffix(rule.Host, ".wild.test") {
				t.Fatalf("%v was answered", reply.Questions)
			}
		}
		for _, c := range g.Take() {
			if c.Allowed || len(c.Host) > maxName || strings.Trim(strings.ToLower(c.Host), "abcdefghijklmnopqrstuvwxyz0123456789.?_-") != "" {
				t.Fatalf("recorded as %+v", c)
			}
		}
	})
}
