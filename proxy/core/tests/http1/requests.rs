//! The framings that RFC 9112 calls ambiguous, and the bounds on what a client can send.

use evenkeel_core::head::{MAX_FIELDS, MAX_HEAD};
use evenkeel_core::http1::ParseError::{Malformed, TooLarge};
use evenkeel_core::http1::{RequestParser, preview};

use crate::harness::Stop::{self, *};
use crate::harness::{check_requests, read_requests};

/// The bodies of the requests in `text`, where `|` stands for a line's end.
fn bodies(text: &str) -> (Vec<String>, Stop) {
    let bytes = text.replace('|', "\r\n").into_bytes();
    for piece in [1, 7] {
        check_requests(&bytes, piece);
    }
    let (requests, stop) = read_requests(&bytes, usize::MAX);
    (requests.into_iter().map(|request| String::from_utf8(request.body).unwrap()).collect(), stop)
}

#[test]
fn a_head_whose_body_could_end_in_two_places_is_refused() {
    for fields in [
        "Content-Length: 1|Content-Length: 2",
        "Content-Length: 1, 1",
        "Content-Length: +1",
        "Content-Length: -1",
        "Content-Length: 0x1",
        "Content-Length: 1 1",
        "Content-Length:",
        "Content-Length: 9223372036854775808",
        "Content-Length : 1",
        "Content-Length:| 1",
        " Content-Length: 1",
        "X: a\rContent-Length: 1",
        "Transfer-Encoding: chunked, gzip",
        "Transfer-Encoding: chunked|Transfer-Encoding: identity",
        "Transfer-Encoding: chunked,",
        "Transfer-Encoding: xchunked",
        "Transfer-Encoding: \x0bchunked",
        "Transfer-Encoding\t: chunked",
        "Transfer-Encoding:|\tchunked",
        "Transfer-Encoding:",
    ] {
        assert_eq!(bodies(&format!("POST / HTTP/1.1|{fields}||0||")), (vec![], Refused(Malformed)), "{fields:?}");
    }
    assert_eq!(bodies("POST / HTTP/1.0|Transfer-Encoding: chunked||0||"), (vec![], Refused(Malformed)));
}

#[test]
fn chunks_that_could_end_in_two_places_are_refused() {
    let endless = format!("1;{}", "x".repeat(5000));
    let wasteful = format!("1;{}|x|", "e".repeat(4000)).repeat(5);
    for body in [
        "|",
        ";x|",
        "g|",
        " 1|x|",
        "+1|x|",
        "0x1|x|",
        "1 1|x|",
        "1\nx|",
        "1\rx|",
        "1;a\nb|x|",
        "1;a\rb|x|",
        "1|xy|",
        "1|x\n",
        "1|x\r",
        "11111111111111111|",
        "0\n",
        "0|\n",
        "0|a|",
        "0|a: b\n",
        "0|a: b| c|",
        "0|GET / HTTP/1.1|",
        &endless,
        &wasteful,
    ] {
        let request = format!("POST / HTTP/1.1|Transfer-Encoding: chunked||{body}0||");
        assert_eq!(bodies(&request), (vec![], Refused(Malformed)), "{body:.30?}");
    }
}

#[test]
fn nothing_is_read_after_a_request_that_is_its_connections_last() {
    for (request, body) in [
        ("POST / HTTP/1.1|Content-Length: 3|Transfer-Encoding: chunked||1|x|0||", "x"),
        ("POST / HTTP/1.1|Transfer-Encoding: chunked|Content-Length: 0||1|x|0||", "x"),
        ("GET / HTTP/1.1|Connection: keep-alive|Connection: a, CLOSE||", ""),
        ("GET / HTTP/1.0||", ""),
        ("CONNECT a.test:443 HTTP/1.1||", ""),
    ] {
        assert_eq!(bodies(&format!("{request}GET / HTTP/1.1||")), (vec![body.to_owned()], Closed), "{request}");
    }
}

#[test]
fn a_body_is_a_body_whatever_the_method_and_whatever_connection_names() {
    let inner = "GET /inner HTTP/1.1\r\n\r\n";
    for head in ["GET / HTTP/1.1", "POST / HTTP/1.1|Connection: content-length"] {
        assert_eq!(bodies(&format!("{head}|Content-Length: 23||{inner}|")), (vec![inner.to_owned()], End));
    }
}

#[test]
fn a_head_is_forwarded_in_its_own_spelling_and_order() {
    let sent =
        b"POST /caf\xe9?a={\"b\"} HTTP/1.1\r\nSOAPAction: x\nCONTENT-length:02\r\nb: 1\r\nA:  2 \r\nB: 3\r\n\r\nhi";
    let expected =
        b"POST /caf\xe9?a={\"b\"} HTTP/1.1\r\nSOAPAction: x\r\nCONTENT-length: 2\r\nb: 1\r\nA: 2\r\nB: 3\r\n";
    assert!(check_requests(sent, 5)[0].starts_with(expected));
}

#[test]
fn heads_and_trailers_work_up_to_their_bounds() {
    let chunked = "POST / HTTP/1.1|Transfer-Encoding: chunked||0|";
    for start in ["GET / HTTP/1.1|", chunked] {
        let with_fields = |count| bodies(&format!("{start}{}|", "a: b|".repeat(count))).1;
        assert_eq!([with_fields(MAX_FIELDS), with_fields(MAX_FIELDS + 1)], [End, Refused(TooLarge)]);
        assert_eq!(bodies(&format!("{start}a: {}", "b".repeat(MAX_HEAD))).1, Refused(TooLarge));
    }
    let of_size = |size: usize| bodies(&format!("GET / HTTP/1.1|a: {}||", "b".repeat(size - 23))).1;
    assert_eq!([of_size(MAX_HEAD), of_size(MAX_HEAD + 1)], [End, Refused(TooLarge)]);
}

#[test]
fn what_is_not_http_is_refused_before_any_blank_line() {
    assert_eq!(bodies("\x16\x03\x01").1, Refused(Malformed));
    assert_eq!(bodies("SSH-2.0-OpenSSH|").1, Refused(Malformed));
}

/// If it looked at old bytes again, it would find the blank line that appears among them.
#[test]
fn an_unfinished_head_is_never_searched_twice() {
    let mut parser = RequestParser::default();
    assert!(parser.parse(b"GET / HTTP/1.1\r\nHost: a.test\r\nX: 1234").unwrap().is_none());
    assert!(parser.parse(b"GET / HTTP/1.1\r\nHost: a.test\r\n\r\n  \n\n45").unwrap().is_none());
}

#[test]
fn a_preview_has_only_whole_lines() {
    for (head, expected) in [
        ("GET /a HTTP/1.1|Accept: b|Host: a.te", None),
        ("GET /a HTTP/1.1|Accept: b|hOST:  a.test |X", Some(("a.test", "/a"))),
        ("GET /a HTTP/1.1|a:b||Host: a.test|", None),
        ("GET http://b.test?q HTTP/1.1|Host: a.test|", Some(("b.test", "/"))),
        ("GET http://b.test/a HTT", None),
    ] {
        let head = head.replace('|', "\r\n");
        let seen = preview(head.as_bytes()).map(|seen| (seen.authority, seen.target));
        assert_eq!(seen, expected.map(|(authority, target): (&str, &str)| (authority.as_bytes(), target.as_bytes())));
    }
}

#[test]
fn the_lists_that_the_proxy_takes_apart_are_bounded() {
    let parse = |name: &str, members: usize| {
        let head = format!("GET / HTTP/1.1\r\nHost: a.test\r\n{name}: {}\r\n\r\n", "a,".repeat(members));
        RequestParser::default().parse(head.as_bytes()).err()
    };
    assert_eq!(
        [parse("Connection", 1000), parse("Connection", 2000), parse("Accept", 2000)],
        [None, Some(TooLarge), None]
    );
}
