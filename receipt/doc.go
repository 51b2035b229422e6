// Package receipt signs and verifies sealbox's receipts. This comment is the
// specification of version 1, and testdata/vectors.json has its test vectors.
//
// A receipt says that a server gave certain code to a certain kind of sandbox
// and saw certain bytes come out. It does not say that the answer is right or
// the operator honest. [Open] and [OpenResult] take keys that the verifier
// already trusts, and are the only ways in this package to read one.
//
// A digest is a SHA-256 in lower-case hex. Base64 is RFC 4648's standard
// alphabet, with padding, no white space and no stray bits.
//
// # Envelope
//
// A receipt is a DSSE envelope with exactly these members and one signature:
//
//	{"payloadType": "application/vnd.in-toto+json", "payload": BASE64,
//	 "signatures": [{"keyid": DIGEST, "sig": BASE64}]}
//
// The signature is ECDSA with P-256 and SHA-256, in ASN.1 DER, of
//
//	"DSSEv1 28 application/vnd.in-toto+json " + decimal(len(payload)) + " " + payload
//
// A key's id is the digest of its SubjectPublicKeyInfo; it only picks among the
// trusted keys. A receipt's id is the digest of its payload. Compare receipts
// by id, as anyone can turn an ECDSA signature into a second valid one.
//
// # Payload
//
// The payload is an in-toto Statement v1 whose predicateType is [PredicateType]
// and whose predicate is a [Receipt], with the JSON names of that type's tags.
// An absent member is empty, zero or false. Later releases may add members and
// kinds, which a verifier ignores; any other change gets a new predicateType.
// The statement's subjects repeat the digests of the code and of stdout, for
// in-toto's tools. A receipt with neither has the digest of its sandbox's id.
//
// The predicate keeps three kinds of fact apart: [Requested], [Observed] from
// outside the guest, and [Reported] by the guest. Hostile code chooses what is
// reported, and so can choose among the statuses ok, error and exited. It cannot
// hide a timeout, a memory kill, a signal, or its process's exit code.
//
// # JSON digests
//
// The digest of a JSON value is that of the bytes below. They do not depend on
// key order, escapes or the spelling of numbers, which libraries do not keep.
//
//	null, true, false   n, t, f
//	string              "s" + decimal(length of its UTF-8) + ":" + its UTF-8
//	number              "d0;" if zero, else "d" + D + "e" + decimal(E) + ";"
//	array               "[" + each item + "]"
//	object              "{" + each key and value, by the keys' UTF-8 bytes + "}"
//
// A number's exact value is D×10^E, for an integer D that does not end in 0.
// So {"b":[1.50,-200],"a":null} is {s1:ans1:b[d15e-1;d-2e2;]}. Any number that a
// server puts in a result is either written as an integer, of at most 4,000
// digits, or has the value of the shortest decimal of some double.
//
// variables_sha256 is the JSON digest of the request's env, {} if it has none.
// arguments_sha256 is that of the list of its filename ("" if none) and args,
// and is absent if it has neither. Other digests are of raw bytes.
//
// # Checking a result
//
// A result is UTF-8 JSON with no repeated key and no lone surrogate. Its receipt
// must open, and be of the kind execution. It then has these members, by their
// exact names, and no others; o is observed and r is reported.
//
//	id                      equals execution
//	status, usage           equal those of o
//	state_lost              equals that of o, or false
//	exit_code, signal, truncated, limit_hit, generation, rolled_back
//	                        are there if they are in o, and equal
//	stdout                  has the digest o.stdout_sha256; or else
//	stdout_base64           is there, has that digest, is not UTF-8, and
//	                        stdout is its decoding by [Text]
//	stderr, stderr_base64   likewise
//	value                   is there if r.value_sha256 is, with that JSON digest
//	displays                has the JSON digests r.displays_sha256, in order
//	error                   is there if r.error is, with its name, and a message
//	                        and a traceback that have its digests
//	files                   has the path, size and sha256 of each of o.files, in
//	                        order; with "omitted": true if that has it, and else
//	                        with a content_base64 that has the digest
//	each name in o.others   has that JSON digest
//
// That shows that the server gave this result to someone. [Receipt.Check] shows
// that it answers the verifier's own request.
//
// # Checking a process
//
// The description of an ended process has a receipt of the kind process_end. Its
// id equals o.process, and its status, exit_code, signal, limit_hit, reason,
// output_left_open and network are as in o. Nothing else in it is signed. The receipt has the digests of all of
// stdout and stderr, and of all the stdin that was sent, with o.stdin_closed if
// that was ended. code_sha256 is the digest of the command, which is empty if argv
// was given; arguments_sha256 has argv as its args.
//
// # Tools
//
// requested.tools has the names of the tools that were offered. tools_sha256 is
// the JSON digest of a list with [name, description, parameters, async] for
// each, where what the request left out is "", null or false.
//
// observed.tool_calls is there if the code called any. Its sha256 is the JSON
// digest of the list of all calls, in the order of their events. Each is
//
//	{"name": NAME, "arguments_sha256": JSON DIGEST, "value_sha256": JSON DIGEST}
//
// with error_sha256, the digest of the text, in the place of a value that
// failed. A call whose place is in unanswered has neither. listed repeats the
// first 100. The caller makes the same list, and compares count and sha256.
//
// # Checking a grading
//
// A grading's reply has a receipt of the kind grading. The JSON digest of the reply
// without its member receipt is o.grading.reply_sha256. tests_sha256 is the JSON digest of
//
//	[salt, tests, names, [[path, digest of content] for each of test_files],
//	 [[stdin, stdout] for each of cases], compare, stop_on_fail]
//
// with the reply's salt, and the rest as in the request: what that left out is "", [] or
// false. The salt is random and is not in the receipt, so neither digest helps to guess an answer.
//
// # Chains
//
// The receipts of a kept sandbox are numbered from 1 by sequence, and each after
// the first names the id of the one before as previous. Besides executions, the
// chain has an entry for each other thing that could shape a result: see [Kind].
// A one-shot has no sandbox and no chain. A chain that starts with the kind
// forked may follow the receipt of another sandbox whose id is its parent.
package receipt
