//! The grammar of nginx's configuration: words, quotes, comments and blocks.

use std::iter::Peekable;
use std::str::Chars;

use crate::nginx::values::Parsed;

const MAX_SNIPPET: usize = 16 << 10;
const MAX_DIRECTIVES: usize = 128;
/// An `if` in a `location` in a `server`.
const MAX_DEPTH: usize = 3;

#[derive(Debug, PartialEq)]
pub(super) struct Directive {
    pub(super) name: String,
    pub(super) arguments: Vec<String>,
    pub(super) block: Option<Vec<Directive>>,
}

enum Token {
    Word(String),
    End,
    Open,
    Close,
}

struct Parser<'a> {
    rest: Peekable<Chars<'a>>,
    directives: usize,
}

pub(super) fn parse(text: &str) -> Parsed<Vec<Directive>> {
    if text.len() > MAX_SNIPPET {
        return Err(format!("a snippet may have at most {MAX_SNIPPET} bytes"));
    }
    Parser { rest: text.chars().peekable(), directives: 0 }.block(0)
}

impl Parser<'_> {
    fn block(&mut self, depth: usize) -> Parsed<Vec<Directive>> {
        let (mut directives, mut words) = (Vec::new(), Vec::<String>::new());
        loop {
            let block = match self.token()? {
                Some(Token::Word(word)) => {
                    words.push(word);
                    continue;
                }
                Some(Token::End) => None,
                // Such a block is a program, and is not in this grammar.
                Some(Token::Open) if words.first().is_some_and(|name| name.ends_with("_by_lua_block")) => {
                    self.skip_lua()?;
                    None
                }
                Some(Token::Open) if depth == MAX_DEPTH => return Err("its blocks are nested too deeply".to_owned()),
                Some(Token::Open) => Some(self.block(depth + 1)?),
                _ if !words.is_empty() => return Err(format!("{:?} has no \";\" at its end", words[0])),
                Some(Token::Close) if depth == 0 => return Err("it has a \"}\" too many".to_owned()),
                None if depth > 0 => return Err("it lacks a \"}\"".to_owned()),
                Some(Token::Close) | None => return Ok(directives),
            };
            let mut words = words.drain(..);
            let name = words.next().ok_or("it has a \";\" or a \"{\" with no directive before it")?;
            directives.push(Directive { name, arguments: words.collect(), block });
            self.directives += 1;
            if self.directives > MAX_DIRECTIVES {
                return Err(format!("a snippet may have at most {MAX_DIRECTIVES} directives"));
            }
        }
    }

    /// To the brace that closes its block.
    fn skip_lua(&mut self) -> Parsed<()> {
        let (mut depth, mut quote) = (1, None);
        while depth > 0 {
            match (self.rest.next().ok_or("its Lua block does not end")?, quote) {
                ('\\', Some(_)) => drop(self.rest.next()),
                (next, Some(open)) => quote = quote.filter(|_| next != open),
                (next @ ('"' | '\''), None) => quote = Some(next),
                ('-', None) if self.rest.peek() == Some(&'-') => quote = Some('\n'),
                ('{', None) => depth += 1,
                ('}', None) => depth -= 1,
                _ => {}
            }
        }
        Ok(())
    }

    fn token(&mut self) -> Parsed<Option<Token>> {
        while let Some(first) = self.rest.next_if(|it| it.is_ascii_whitespace() || *it == '#') {
            while first == '#' && self.rest.next_if(|it| *it != '\n').is_some() {}
        }
        Ok(Some(match self.rest.next_if(|it| ";{}\"'".contains(*it)) {
            Some(';') => Token::End,
            Some('{') => Token::Open,
            Some('}') => Token::Close,
            Some(quote) => Token::Word(self.quoted(quote)?),
            None if self.rest.peek().is_none() => return Ok(None),
            None => Token::Word(self.bare()),
        }))
    }

    fn quoted(&mut self, quote: char) -> Parsed<String> {
        let mut word = String::new();
        loop {
            match self.rest.next().ok_or_else(|| format!("it has a {quote} that is not closed"))? {
                next if next == quote => break,
                next => self.push(&mut word, next),
            }
        }
        match self.rest.peek() {
            Some(next) if !next.is_ascii_whitespace() && !";{)".contains(*next) => {
                Err(format!("there must be a space after {word:?}"))
            }
            _ => Ok(word),
        }
    }

    fn bare(&mut self) -> String {
        let mut word = String::new();
        let goes_on =
            |word: &str, it: char| !it.is_ascii_whitespace() && it != ';' && (it != '{' || word.ends_with('$'));
        while let Some(next) = self.rest.next_if(|it| goes_on(&word, *it)) {
            self.push(&mut word, next);
        }
        word
    }

    /// A backslash that escapes nothing stays, so that `\.` reaches a regular expression as it is.
    fn push(&mut self, word: &mut String, next: char) {
        match (next == '\\').then(|| self.rest.next()).flatten() {
            None => word.push(next),
            Some(escaped @ ('"' | '\'' | '\\')) => word.push(escaped),
            Some('t') => word.push('\t'),
            Some('r') => word.push('\r'),
            Some('n') => word.push('\n'),
            Some(other) => word.extend([next, other]),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn written(directives: &[Directive]) -> String {
        let of = |it: &Directive| {
            let block = it.block.as_deref().map_or(";".to_owned(), |block| format!("{{{}}}", written(block)));
            format!("{}<{}>{block}", it.name, it.arguments.join("|"))
        };
        directives.iter().map(of).collect()
    }

    #[test]
    fn words_quotes_and_comments_end_where_nginx_ends_them() {
        for (text, expected) in [
            ("a 'b c' \"d;\\\"\" e#f; # g;\r\nh;", "a<b c|d;\"|e#f>;h<>;"),
            ("if ($a = \"b\"){c ${d}e;}", "if<($a|=|b|)>{c<${d}e>;}"),
            ("location ~* \\.(a|b)$ { deny all; }", "location<~*|\\.(a|b)$>{deny<all>;}"),
            ("  # nothing\n", ""),
        ] {
            assert_eq!(parse(text).map(|it| written(&it)), Ok(expected.to_owned()));
        }
    }

    #[test]
    fn text_that_would_end_the_block_around_it_is_an_error() {
        for wrong in ["a b", "a; }", "} location / {", "a {", "a 'b;", "a \"b\"c;", ";", "a{b{c{d{e;}}}}"] {
            assert!(parse(wrong).is_err(), "{wrong}");
        }
    }
}
